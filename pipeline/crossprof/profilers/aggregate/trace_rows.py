"""`trace_rows` derives the rows of one run from its single events."""

from collections.abc import Iterable
from dataclasses import replace

import polars as pl

from crossprof.model.findings import Finding
from crossprof.model.table import FRAME_TIME, GPU_BUSY, GPU_KINDS, WALL_TIME, Kind, run_table
from crossprof.profilers.aggregate.frames import Frames, split_frames
from crossprof.profilers.aggregate.launches import DURATION, END, START, between, link_launches, linked_work
from crossprof.profilers.contents import Trace
from crossprof.profilers.reading import Request
from crossprof.profilers.shapes import commonest_shapes

_STATISTICS = (
    pl.len().alias("count"),
    DURATION.sum().alias("total_ns"),
    DURATION.median().alias("median_ns"),
    DURATION.quantile(0.95, "linear").alias("p95_ns"),
    DURATION.min().alias("min_ns"),
    DURATION.max().alias("max_ns"),
)


def trace_rows(trace: Trace, request: Request, delay: float = 0) -> tuple[pl.DataFrame, tuple[Finding, ...]]:
    """Return the wanted rows, without the first `delay` seconds, and notes on what was left out."""
    trace, findings = _without_incomplete_records(trace)
    has_ranges = "nvtx" in request.kinds and "nvtx" in trace.events
    if has_ranges or request.frame is not None or delay:
        trace = link_launches(trace)
    if delay and trace.span:
        trace = between(trace, min(trace.span[0] + round(delay * 1e9), trace.span[1]), None)
    if "nvtx" in request.kinds:
        findings += _unfinished_ranges(trace)
    frame_rows = []
    if request.frame is not None:
        frames = split_frames(trace, request.frame, request.skip)
        trace = frames.trace
        frame_rows.append(_frame_time(frames))
    rows = [_rows(trace, kind) for kind in trace.events if kind in request.kinds]
    if "total" in request.kinds:
        rows += [_totals(trace), *frame_rows]
    return pl.concat([run_table([]), *rows]), findings


def _rows(trace: Trace, kind: Kind) -> pl.DataFrame:
    events, statistics = trace.events[kind], list(_STATISTICS)
    if kind == "nvtx":
        events = events.drop_nulls("duration")
        if (launches := linked_work(trace)) is not None:
            events = _with_gpu_time(events, launches)
            statistics.append(pl.col("gpu_ns").sum())
    rows = events.group_by("name").agg(statistics).cast({"name": pl.String})
    if kind == "kernel" and trace.shapes is not None:
        rows = rows.join(commonest_shapes(trace.shapes.with_columns(count=1)), on="name", how="left")
    return run_table(rows.with_columns(kind=pl.lit(kind)))


def _totals(trace: Trace) -> pl.DataFrame:
    totals = {}
    work = [events.select("start", "duration") for kind, events in trace.events.items() if kind in GPU_KINDS]
    if any(events.height for events in work):
        # In order of start, each event adds only the part that lies beyond all those before it.
        covered = END.cum_max().shift()
        added = (END - pl.max_horizontal(START, covered)).clip(lower_bound=0)
        totals[GPU_BUSY] = pl.concat(work).sort("start").select(added.sum()).item()
    if trace.span:
        totals[WALL_TIME] = trace.span[1] - trace.span[0]
    return run_table(
        {"kind": "total", "name": name, "count": 1, "total_ns": ns} for name, ns in totals.items()
    )


def _with_gpu_time(ranges: pl.DataFrame, launches: pl.DataFrame) -> pl.DataFrame:
    """Add each range's `gpu_ns`: what its thread had launched by its end, less what it had by its start."""
    if ranges.is_empty():
        return ranges.with_columns(gpu_ns=0)
    running = launches.sort("issued").select("thread", "issued", so_far=DURATION.cum_sum().over("thread"))
    for column, moment in (("before", START), ("after", END)):
        ranges = (
            ranges.with_columns(issued=moment - 1)
            .sort("issued")
            .join_asof(running, on="issued", by="thread", check_sortedness=False)
            .rename({"so_far": column})
        )
    return ranges.with_columns(gpu_ns=pl.col("after").fill_null(0) - pl.col("before").fill_null(0))


def _frame_time(frames: Frames) -> pl.DataFrame:
    times = frames.durations.to_frame("duration").select(_STATISTICS)
    if len(frames.durations) < frames.count:  # the last frame, which has no period, counts as an average one
        mean = pl.lit(frames.durations.mean(), pl.Float64)
        times = times.with_columns(count=frames.count, total_ns=mean * frames.count)
    return run_table(times.with_columns(kind=pl.lit("total"), name=pl.lit(FRAME_TIME)))


def _without_incomplete_records(trace: Trace) -> tuple[Trace, tuple[Finding, ...]]:
    """Drop the records that have no end, which a profiler leaves when it is stopped or its buffer is full."""
    incomplete = (DURATION < 0).fill_null(True)
    events = dict(trace.events)
    names = []
    for kind, table in trace.events.items():
        if not table.select(incomplete.any()).item():
            continue
        if kind == "nvtx":  # an open range still says where a frame was cut short
            events[kind] = table.with_columns(duration=pl.when(~incomplete).then(DURATION))
        else:
            events[kind] = table.remove(incomplete)
            names += table.filter(incomplete)["name"].unique().to_list()
    message = f"Records that the profiler never completed are left out: {_first_few(names)}"
    return replace(trace, events=events), (Finding("incomplete-record", "note", message),) if names else ()


def _unfinished_ranges(trace: Trace) -> tuple[Finding, ...]:
    ranges = trace.events.get("nvtx")
    if ranges is None or not ranges["duration"].has_nulls():
        return ()
    names = ranges.filter(DURATION.is_null())["name"].unique()
    message = f"NVTX ranges still open when the capture ended are left out: {_first_few(names)}"
    return (Finding("unfinished-range", "note", message),)


def _first_few(names: Iterable[str]) -> str:
    listed = sorted(names)
    return ", ".join(listed[:5]) + (" and more." if listed[5:] else ".")
