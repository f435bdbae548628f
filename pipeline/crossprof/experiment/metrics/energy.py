"""Works out the energy that the whole board used while the program ran."""

from typing import Any

import polars as pl

from crossprof.model.table import ENERGY, FRAME_TIME, WALL_TIME, metric_row


def energy_rows(run: pl.DataFrame, watts: float | None) -> list[dict[str, Any]]:
    """Return the row `energy`, or none if the power or the time is unknown.

    It takes the program's own wall time, since the job's includes the profiler's start and export.
    """
    totals = {row["name"]: row for row in run.filter(kind="total").iter_rows(named=True)}
    if not (watts and WALL_TIME in totals and totals[WALL_TIME]["total_ns"]):
        return []
    joules = watts * totals[WALL_TIME]["total_ns"] / 1e9
    if FRAME_TIME in totals:
        return [metric_row(ENERGY, joules / totals[FRAME_TIME]["count"], "J/frame")]
    return [metric_row(ENERGY, joules, "J")]
