"""These functions cut a trace into frames, so that runs of different lengths can be compared."""

from collections import Counter
from dataclasses import dataclass, replace

import numpy as np
import polars as pl

from crossprof.model.table import GPU_KINDS, Kind
from crossprof.profilers.aggregate.frame_marker import find_marker
from crossprof.profilers.aggregate.intervals import FOR_EVER, integers
from crossprof.profilers.aggregate.launches import (
    DURATION,
    END,
    ISSUED,
    START,
    between,
    gpu_work,
    in_lanes,
    linked_work,
)
from crossprof.profilers.contents import Trace
from crossprof.profilers.reading import Unreadable


@dataclass(frozen=True)
class Frames:
    """These are the frames of a run that are measured."""

    trace: Trace  # without the skipped frames, and without a last frame that was cut short
    count: int
    # Each frame's `start`, `end` and `thread`, and when its marker `opened`. N launches of a marker kernel
    # have only N - 1 periods between them.
    spans: pl.DataFrame
    window: tuple[int, int]  # from the start of the first frame to the end of the last

    @property
    def durations(self) -> pl.Series:
        return self.spans["end"] - self.spans["start"]


def split_frames(trace: Trace, frame: str, skip: int) -> Frames:
    """Find the frames of a linked trace by the range or kernel that `frame` names."""
    kind, name = find_marker(frame, _finished_names(trace, "nvtx"), _finished_names(trace, "kernel"))
    is_marker = pl.col("name") == name
    markers = trace.events[kind].filter(is_marker).sort("start")
    if kind == "nvtx":
        markers = _outermost(markers)
        # The range's own row must not count the inner ones either.
        ranges = pl.concat([trace.events[kind].filter(~is_marker), markers])
        trace = _without_last_frame(replace(trace, events={**trace.events, kind: ranges}), markers)
        markers = markers.drop_nulls("duration")
    if markers.height <= skip:
        raise Unreadable(
            f"has {markers.height} frames of {frame!r}, and `skip` sets aside {skip}",
            "Lower `skip`, or capture for longer.",
            "too-few-frames",
        )
    as_issued = markers.sort("issued", maintain_order=True)
    measured = _without_first_frames(trace, kind, as_issued, skip) if skip else trace
    if kind == "nvtx":
        spans = _until_gpu_work_ends(markers, trace).slice(skip)
        window = spans.select(START.min(), pl.col("end").max()).row(0)
    else:
        periods = markers.select("start", end=START.shift(-1), thread=pl.lit(None, pl.Int64), opened=START)
        spans = periods.slice(skip).drop_nulls("end")
        window = _window_of_kernels(measured, as_issued["issued"].slice(skip))
    return Frames(measured, markers.height - skip, spans, window)


def _window_of_kernels(trace: Trace, markers: pl.Series) -> tuple[int, int]:
    """Return when the GPU began the frames that a kernel marks, and when it ended its last work."""
    began = _frame_start(trace, markers, 0, -FOR_EVER) if len(markers) > 1 else -FOR_EVER
    spans = [work.select(START.filter(began <= ISSUED).min(), end=END.max()) for work in gpu_work(trace)]
    first, last = pl.concat(spans).select(START.min(), pl.col("end").max()).row(0)
    return first, last


def _finished_names(trace: Trace, kind: Kind) -> list[str]:
    if kind not in trace.events:
        return []
    return trace.events[kind].drop_nulls("duration")["name"].unique().to_list()


def _outermost(ranges: pl.DataFrame) -> pl.DataFrame:
    """Drop the ranges that lie inside another on the same thread. Those of other threads are frames too."""

    def is_inside(end: pl.Expr) -> pl.Expr:
        latest_end = end.cum_max().forward_fill().shift().over("thread")
        return ((end <= latest_end) & (latest_end > START)).fill_null(False)

    ranges = ranges.sort("start", "duration", descending=[False, True])
    if not ranges.select(is_inside(END).any()).item():
        # This program does not nest its frames, so a range that it failed to close holds no others.
        return ranges
    return ranges.filter(~is_inside(END.fill_null(FOR_EVER)))


def _until_gpu_work_ends(ranges: pl.DataFrame, trace: Trace) -> pl.DataFrame:
    """Return each frame's span. It lasts at least as long as its range, and until its GPU work has ended.

    A program may launch a frame while the one before still runs. That wait is the earlier frame's time,
    or else the frame time would grow with the depth of the queue.
    """
    lanes, opened, closed = in_lanes(ranges)
    order = np.argsort(opened, kind="stable")
    opened = opened[order]
    ends = integers(ranges["start"]) + integers(ranges["duration"])
    for work in linked_work(trace):
        issued = lanes.place(integers(work["thread"]), integers(work["issued"]))
        latest = np.searchsorted(opened, issued, "right") - 1
        frame = order[latest]
        inside = (latest >= 0) & (issued < closed[frame])
        np.maximum.at(ends, frame[inside], integers(work["start"] + work["duration"])[inside])
    end = pl.col("end")
    begin = pl.max_horizontal(START, end.cum_max().shift().over("thread"))
    return ranges.with_columns(end=ends).select(
        pl.min_horizontal(begin, end - DURATION).alias("start"), "end", "thread", opened=START
    )


def _without_last_frame(trace: Trace, ranges: pl.DataFrame) -> Trace:
    """Leave out the frame that each thread was in when the capture ended."""
    last_end = ranges.select(END.max()).item() or 0
    cut_short = ranges.unique("thread", keep="last").filter(DURATION.is_null())
    for thread, start in cut_short.select("thread", "start").sort("start", descending=True).iter_rows():
        if start >= last_end:
            trace = between(trace, None, start)
        else:  # other threads went on to finish frames
            trace = _without_thread(trace, thread, start < ISSUED)
    return trace


def _without_first_frames(trace: Trace, kind: Kind, markers: pl.DataFrame, skip: int) -> Trace:
    if kind == "kernel":
        return between(trace, _frame_start(trace, markers["issued"], skip, markers["issued"][skip - 1]), None)
    skipped = markers.head(skip).group_by("thread").agg(end=END.max())
    last_end = skipped.select(pl.col("end").max()).item()
    trace = between(trace, _frame_start(trace, markers["issued"], skip, last_end - 1), None)
    # A skipped frame may still be open on one thread when the first measured frame opens on another.
    measured = markers.slice(skip).group_by("thread").agg(START.min())
    ends = skipped.join(measured, on="thread", how="left").select("thread", pl.min_horizontal("end", "start"))
    for thread, end in ends.filter(pl.col("end") > markers["start"][skip]).iter_rows():
        trace = _without_thread(trace, thread, end > ISSUED)
    return trace


def _frame_start(trace: Trace, markers: pl.Series, index: int, earliest: int) -> int:
    """Return when a frame began, which is before its marker if the program does other things first.

    The end of the run shows which things those are: what lies between the last two markers, but does
    not come again after the last, must lead up to a marker.
    """
    after_marker = Counter(event for _, event in _issued(trace, markers[-1], FOR_EVER))
    before_marker = Counter(event for _, event in _issued(trace, markers[-2], markers[-1])) - after_marker
    start: int = markers[index]
    for issued, event in reversed(_issued(trace, earliest, start)):
        if before_marker[event]:
            before_marker[event] -= 1
            start = issued
        elif event in after_marker and event[0] in GPU_KINDS:
            break  # this is the frame before
    return start


def _issued(trace: Trace, after: int, before: int) -> list[tuple[int, tuple[Kind, str]]]:
    """List the time, kind and name of what was issued between two moments, in order."""
    return sorted(
        (issued, (kind, name))
        for kind, events in trace.events.items()
        for issued, name in events.filter(ISSUED.is_between(after, before, "none"))["issued", "name"].rows()
    )


def _without_thread(trace: Trace, thread: int, when: pl.Expr) -> Trace:
    events = {
        kind: table.remove(pl.col("thread").eq_missing(thread) & when) if "thread" in table.columns else table
        for kind, table in trace.events.items()
    }
    return replace(trace, events=events)
