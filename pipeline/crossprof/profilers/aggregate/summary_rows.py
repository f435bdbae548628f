"""From a profiler's own summary, which has no single events, to the rows of one run."""

from collections.abc import Iterable, Mapping, Sequence
from typing import Any

import polars as pl

from crossprof.findings import Finding
from crossprof.profilers.aggregate.frame_marker import marker
from crossprof.profilers.aggregate.trace_rows import commonest_shapes
from crossprof.profilers.parsing.csv_table import CsvRow, second_run
from crossprof.profilers.reading import Request, Unreadable
from crossprof.table import FRAME_TIME, GPU_BUSY, GPU_KINDS, run_table


def summarised(rows: Iterable[Mapping[str, Any]], request: Request) -> pl.DataFrame:
    table = _merged(run_table(rows))
    work = table.filter(pl.col("kind").is_in(GPU_KINDS))["total_ns"].drop_nulls()
    totals = [{"kind": "total", "name": GPU_BUSY, "count": 1, "total_ns": work.sum()}] if len(work) else []
    if request.frame is not None:
        totals.append(_frame_time(table, request.frame, request.skip))
    return pl.concat([run_table(totals), table]).filter(pl.col("kind").is_in(request.kinds))


def missing_rows(lists: Iterable[Sequence[CsvRow]]) -> tuple[Finding, ...]:
    """The shares in each list of a summary come to 100%, give or take their rounding, unless it was cut."""
    for rows in lists:
        shares = [share for row in rows if (share := row.measure("time %")[0]) is not None]
        if shares and sum(shares) < 99.9 - 0.05 * len(shares):
            message = f"The rows from line {rows[0].line} on cover only {sum(shares):.0f}% of their time."
            fix = "Some were cut off or removed, so the totals are too low. Give the whole file."
            return (Finding("rows-missing", "warning", message, fix, "read"),)
    return ()


def refuse_second_list(rows: Sequence[CsvRow], name_columns: Sequence[str]) -> None:
    """Refuse a list whose names start again after its shares have come to 100%, as without a new header."""
    shares = [row.measure("time %")[0] or 0 for row in rows]
    if sum(shares) < 150:
        return
    seen, covered = set(), 0.0
    for row, share in zip(rows, shares, strict=True):
        name = row.text(*name_columns)
        if name in seen and covered > 99:
            raise second_run(row.line)
        seen.add(name)
        covered += share


def _merged(rows: pl.DataFrame) -> pl.DataFrame:
    """One row for each name, where a summary has one for each process, thread or launch shape."""

    def whole(column: str) -> pl.Expr:
        return pl.when(pl.col(column).count() > 0).then(pl.col(column).sum())

    # The median of a whole does not follow from those of its parts, unless each is a single launch.
    single_launches = pl.col("count").max() == 1
    table = rows.group_by("kind", "name").agg(
        pl.col("count").sum(),
        total_ns=whole("total_ns"),
        gpu_ns=whole("gpu_ns"),
        min_ns=pl.col("min_ns").min(),
        max_ns=pl.col("max_ns").max(),
        median_ns=pl.when(single_launches)
        .then(pl.col("total_ns").median())
        .when(pl.len() == 1)
        .then(pl.col("median_ns").first()),
        p95_ns=pl.when(single_launches).then(pl.col("total_ns").quantile(0.95, "linear")),
    )
    shapes = commonest_shapes(rows.filter(kind="kernel")).with_columns(kind=pl.lit("kernel"))
    return run_table(table.join(shapes, on=["kind", "name"], how="left"))


def _frame_time(table: pl.DataFrame, frame: str, skip: int) -> dict[str, Any]:
    if skip:
        raise Unreadable(
            "is a summary, so its first frames cannot be told from the rest as `skip` asks",
            "Read the profiler's database instead, or leave out `skip`.",
            "needs-trace",
        )
    ranges, kernels = (table.filter(kind=kind)["name"].to_list() for kind in ("nvtx", "kernel"))
    kind, name = marker(frame, ranges, kernels)
    row = table.filter(kind=kind, name=name).row(0, named=True)
    # A kernel gives the number of frames, but not the time between them.
    known = row if kind == "nvtx" else {"count": row["count"]}
    return {**known, "kind": "total", "name": FRAME_TIME, "gpu_ns": None}
