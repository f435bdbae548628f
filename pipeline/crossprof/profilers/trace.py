"""From single events to the rows of one run. Every source that lists events comes through here."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass, replace
from typing import Any

import polars as pl

from crossprof.findings import Finding
from crossprof.profilers.frames import marker
from crossprof.profilers.reading import Request, Unreadable
from crossprof.table import FRAME_TIME, GPU_BUSY, GPU_KINDS, RUN_SCHEMA, WALL_TIME, Kind, run_table

SHAPE = ("grid", "block", "registers", "shared_bytes")
# The columns behind a launch's shape, as nsys's and nvprof's databases both have them.
CUPTI_SHAPE = {
    **{f"{part}{axis}": f"{part}{axis}" for part in ("grid", "block") for axis in "XYZ"},
    "registers": "registersPerThread",
    "shared_bytes": "staticSharedMemory + dynamicSharedMemory",
}

_START, _DURATION = pl.col("start"), pl.col("duration")
_END = _START + _DURATION

STATISTICS = (
    pl.len().alias("count"),
    _DURATION.sum().alias("total_ns"),
    _DURATION.median().alias("median_ns"),
    _DURATION.quantile(0.95, "linear").alias("p95_ns"),
    _DURATION.min().alias("min_ns"),
    _DURATION.max().alias("max_ns"),
)


@dataclass(frozen=True)
class Trace:
    """The events of a run, by kind. Each has a `name`, and a `start` and `duration` in nanoseconds.

    Where the source links GPU work to the API call that launched it, both have the same number
    in `call`, and calls and ranges have a `thread`. A range that never ended has no duration.
    `start` may be left out where no wanted row depends on it.
    """

    events: Mapping[Kind, pl.DataFrame]
    shapes: pl.DataFrame | None  # the name, start and SHAPE of launches: all, or a sample of each kernel's
    span: tuple[int, int] | None = None  # when the capture began and ended


def tabulate(trace: Trace, request: Request, delay: float = 0) -> tuple[pl.DataFrame, tuple[Finding, ...]]:
    """The wanted rows, leaving out the first `delay` seconds."""
    if request.links_launches or delay:
        trace = _link_launches(trace)
    if delay and trace.span:
        trace = _between(trace, min(trace.span[0] + round(delay * 1e9), trace.span[1]), None)
    findings = _unfinished_ranges(trace) if "nvtx" in request.kinds else ()
    frame_rows = []
    if request.frame is not None:
        trace, frame_time = _keep_frames(trace, request.frame, request.skip)
        frame_rows.append(frame_time)
    rows = [_rows(trace, kind) for kind in trace.events if kind in request.kinds]
    if "total" in request.kinds:
        rows += [_totals(trace), *frame_rows]
    return pl.concat([run_table([]), *rows]), findings


def listed(launches: Iterable[Mapping[str, Any]], request: Request) -> tuple[pl.DataFrame, bool]:
    """The wanted rows of a plain list of GPU work with its kinds and shapes, and whether any is a kernel."""
    schema = pl.Schema({**RUN_SCHEMA, "start": pl.Int64(), "duration": pl.Int64()})
    work = pl.DataFrame(list(launches), schema=schema)
    events = {kind: work.filter(kind=kind).select("name", "start", "duration") for kind in GPU_KINDS}
    table, _ = tabulate(Trace(events, work.filter(kind="kernel").select("name", "start", *SHAPE)), request)
    return table, not events["kernel"].is_empty()


def commonest_shapes(launches: pl.DataFrame) -> pl.DataFrame:
    """For each name, the SHAPE of the most launches. A row stands for `count` of them."""
    counted = launches.group_by("name", *SHAPE, maintain_order=True).agg(pl.col("count").sum())
    ranked = counted.sort("count", descending=True, maintain_order=True)
    return ranked.unique("name", keep="first").drop("count").cast({"name": pl.String})


def shapes(launches: pl.DataFrame) -> pl.DataFrame:
    """A trace's shapes, from launches that have the columns of CUPTI_SHAPE."""
    sizes = {part: pl.concat_str(pl.col(f"^{part}[XYZ]$"), separator="x") for part in ("grid", "block")}
    return launches.with_columns(**sizes).select("name", "start", *SHAPE)


def _rows(trace: Trace, kind: Kind) -> pl.DataFrame:
    events, statistics = trace.events[kind], list(STATISTICS)
    if kind == "nvtx":
        events = events.drop_nulls("duration")
        if (launches := _launches(trace)) is not None:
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
        covered = _END.cum_max().shift()
        added = (_END - pl.max_horizontal(_START, covered)).clip(lower_bound=0)
        totals[GPU_BUSY] = pl.concat(work).sort("start").select(added.sum()).item()
    if trace.span:
        totals[WALL_TIME] = trace.span[1] - trace.span[0]
    return run_table(
        {"kind": "total", "name": name, "count": 1, "total_ns": ns} for name, ns in totals.items()
    )


def _link_launches(trace: Trace) -> Trace:
    """Give every event the time when the program `issued` it, and GPU work the `thread` that did."""
    calls = pl.DataFrame()
    if "api" in trace.events:
        calls = trace.events["api"].select("call", "thread", "start").drop_nulls("call").sort("call")
    events = {}
    for kind, table in trace.events.items():
        if kind in GPU_KINDS and calls.height:
            # A binary search takes a fraction of a join's memory, and one call of several with an id.
            nearest = calls[calls["call"].search_sorted(table["call"]).clip(upper_bound=calls.height - 1)]
            found = pl.when(pl.col("call") == nearest["call"])
            issued = found.then(nearest["start"]).otherwise(_START)
            events[kind] = table.with_columns(thread=found.then(nearest["thread"]), issued=issued)
        else:
            events[kind] = table.with_columns(issued=_START)
    return replace(trace, events=events)


def _launches(trace: Trace) -> pl.DataFrame | None:
    """All GPU work that has a known thread, or None if there is none to give to ranges."""
    work = [
        events.select("thread", "issued", "duration").drop_nulls()
        for kind, events in trace.events.items()
        if kind in GPU_KINDS and "thread" in events.columns
    ]
    return pl.concat(work) if any(events.height for events in work) else None


def _with_gpu_time(ranges: pl.DataFrame, launches: pl.DataFrame) -> pl.DataFrame:
    """A range launched what its thread had launched by its end, less what it had by its start."""
    if ranges.is_empty():
        return ranges.with_columns(gpu_ns=0)
    running = launches.sort("issued").select("thread", "issued", so_far=_DURATION.cum_sum().over("thread"))
    for column, moment in (("before", _START), ("after", _END)):
        ranges = (
            ranges.with_columns(issued=moment - 1)
            .sort("issued")
            .join_asof(running, on="issued", by="thread", check_sortedness=False)
            .rename({"so_far": column})
        )
    return ranges.with_columns(gpu_ns=pl.col("after").fill_null(0) - pl.col("before").fill_null(0))


def _keep_frames(trace: Trace, frame: str, skip: int) -> tuple[Trace, pl.DataFrame]:
    """The trace without its start-up and without a last frame that was cut short, and its frame time."""
    kind, name = marker(frame, _finished_names(trace, "nvtx"), _finished_names(trace, "kernel"))
    marks = trace.events[kind].filter(pl.col("name") == name).sort("start")
    frames = marks.drop_nulls("duration")
    if frames.height <= skip:
        raise Unreadable(
            f"has {frames.height} frames of {frame!r}, and `skip` sets aside {skip}",
            "Lower `skip`, or capture for longer.",
            "too-few-frames",
        )
    frames = frames.slice(skip)
    if skip:
        trace = _between(trace, frames["issued"][0], None)
    if marks["duration"][-1] is None and marks["start"][-1] >= frames.select(_END.max()).item():
        trace = _between(trace, None, marks["start"][-1])

    if kind == "nvtx":
        times = frames.select(STATISTICS)
    else:
        # N launches have N - 1 periods between them; the last frame counts as an average one.
        periods = frames.select(duration=_START.diff()).drop_nulls()
        mean = pl.lit(periods["duration"].mean(), pl.Float64)
        times = periods.select(STATISTICS).with_columns(count=frames.height, total_ns=mean * frames.height)
    return trace, run_table(times.with_columns(kind=pl.lit("total"), name=pl.lit(FRAME_TIME)))


def _finished_names(trace: Trace, kind: Kind) -> list[str]:
    if kind not in trace.events:
        return []
    return trace.events[kind].drop_nulls("duration")["name"].unique().to_list()


def _between(trace: Trace, first: int | None, last: int | None) -> Trace:
    """What was issued from `first` and before `last`. Work that ran late stays with the frame that asked."""

    def within(time: pl.Expr) -> pl.Expr:
        return (pl.lit(True) if first is None else time >= first) & (
            pl.lit(True) if last is None else time < last
        )

    span = trace.span and (trace.span[0] if first is None else first, trace.span[1] if last is None else last)
    events = {kind: table.filter(within(pl.col("issued"))) for kind, table in trace.events.items()}
    return Trace(events, None if trace.shapes is None else trace.shapes.filter(within(_START)), span)


def _unfinished_ranges(trace: Trace) -> tuple[Finding, ...]:
    ranges = trace.events.get("nvtx")
    if ranges is None or not ranges["duration"].has_nulls():
        return ()
    names = sorted(ranges.filter(_DURATION.is_null())["name"].unique())
    message = f"NVTX ranges still open when the capture ended are left out: {', '.join(names[:5])}"
    return (Finding("unfinished-range", "note", message + (" and more." if names[5:] else ".")),)
