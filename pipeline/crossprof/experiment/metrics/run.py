"""Adds to a run's rows the metrics that come from its job rather than from the profiler's report."""

from collections.abc import Callable, Collection, Iterator, Mapping
from dataclasses import replace

import polars as pl

from crossprof.board.jobs import telemetry
from crossprof.board.jobs.job import LINES_BYTES, JobResult
from crossprof.experiment.metrics.energy import energy_rows
from crossprof.experiment.metrics.printed import printed_rows
from crossprof.model.config import Metric
from crossprof.model.findings import CaptureError
from crossprof.model.manifest import Run
from crossprof.model.profilers import BARE
from crossprof.model.table import run_table
from crossprof.profilers.reading import Reading


def with_metrics(
    reading: Reading,
    result: JobResult,
    run: Run,
    metrics: Mapping[str, Metric],
    required: Collection[str],
    hide_secrets: Callable[[str], str],
    *,
    in_container: bool,
) -> Reading:
    """Add the printed metrics and the energy. Raise a CaptureError if a required metric cannot be read."""
    printed = printed_rows(map(hide_secrets, _lines(result, required)), metrics, required)
    bare = reading.profiler == BARE
    only_the_program = bare and not in_container  # Otherwise the job also covers a slow start and end.
    watts = run.conditions.power_w if only_the_program else telemetry.working_watts(result.text("tegrastats"))
    table = pl.concat([run_table(printed), reading.table, run_table(energy_rows(reading.table, watts))])
    if bare and table.is_empty():
        message = "The program ignored SIGINT and SIGTERM and had to be killed, so it could not be timed."
        fix = "Let it exit on SIGINT, or read a number that it prints with [app.metrics]."
        raise CaptureError("no-report", message, fix, stage="read")
    return replace(reading, table=table)


def _lines(result: JobResult, required: Collection[str]) -> Iterator[str]:
    """Yield the lines that the board kept. If it kept only some, their median would mislead."""
    path = result.folder / "lines"
    if not path.exists():
        return
    if path.stat().st_size < LINES_BYTES:
        with path.open(encoding="utf-8", errors="replace") as lines:
            yield from lines
    elif required:
        message = f"The program printed over {LINES_BYTES // 10**6} MB of lines that may hold a metric."
        fix = "Print less, or give each pattern a word, outside any group, that other lines lack."
        raise CaptureError("too-much-output", message, fix, stage="read")
