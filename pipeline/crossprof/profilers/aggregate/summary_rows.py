"""`summary_rows` derives the rows of one run from a profiler's own statistics."""

from collections.abc import Iterable, Mapping
from typing import Any

import polars as pl

from crossprof.model.findings import Finding
from crossprof.model.table import FRAME_TIME, GPU_BUSY, GPU_KINDS, run_table
from crossprof.profilers.aggregate.folding import folded, suggest_folding
from crossprof.profilers.aggregate.frame_marker import find_marker
from crossprof.profilers.reading import Request, Unreadable
from crossprof.profilers.shapes import commonest_shapes


def summary_rows(
    rows: Iterable[Mapping[str, Any]], request: Request
) -> tuple[pl.DataFrame, tuple[Finding, ...]]:
    table = run_table(rows)
    is_range = pl.col("kind") == "nvtx"
    ranges = folded(table.filter(is_range), request).cast({"name": pl.String})
    table = _merged(pl.concat([table.remove(is_range), run_table(ranges)]))
    work = table.filter(pl.col("kind").is_in(GPU_KINDS))["total_ns"].drop_nulls()
    totals = [{"kind": "total", "name": GPU_BUSY, "count": 1, "total_ns": work.sum()}] if len(work) else []
    findings = suggest_folding(table.filter(is_range)) if "nvtx" in request.kinds else ()
    if request.frame is not None and table.height:  # a run of nothing has a worse fault than no frames
        frames = _frame_time(table, request.frame, request.skip)
        totals.append(frames)
        findings += _frames_end_early(request.frame, frames.get("total_ns"), float(work.sum()))
    return pl.concat([run_table(totals), table]).filter(pl.col("kind").is_in(request.kinds)), findings


def _frames_end_early(frame: str, frames_ns: float | None, gpu_ns: float) -> tuple[Finding, ...]:
    """Warn if the GPU worked for longer than all the frames, since a summary cannot say when work ended."""
    if frames_ns is None or frames_ns >= gpu_ns:
        return ()
    message = (
        f"The GPU worked for longer than all the {frame!r} ranges together, so they may end before their "
        "work does. A summary can give only the ranges' own time as the frame time."
    )
    fix = "Read the profiler's database instead."
    return (Finding("frame-ends-early", "warning", message, fix, "read"),)


def _merged(rows: pl.DataFrame) -> pl.DataFrame:
    """Give each name one row, where a summary has one for each process, thread or launch shape."""

    def whole(column: str) -> pl.Expr:
        return pl.when(pl.col(column).count() > 0).then(pl.col(column).sum())

    # The median of a whole does not follow from those of its parts, unless each is a single launch.
    single_launches = pl.col("count").max() == 1
    table = rows.group_by("kind", "name").agg(
        pl.col("count").sum(),
        total_ns=whole("total_ns"),
        gpu_ns=whole("gpu_ns"),
        bytes=whole("bytes"),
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
    kind, name = find_marker(frame, ranges, kernels)
    row = table.filter(kind=kind, name=name).row(0, named=True)
    # A kernel gives the number of frames, but not the time between them.
    known = row if kind == "nvtx" else {"count": row["count"]}
    return {**known, "kind": "total", "name": FRAME_TIME, "gpu_ns": None}
