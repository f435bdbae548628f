"""A trace holds the single events of one run. Every file that lists events is read into one."""

from collections.abc import Mapping
from dataclasses import dataclass, replace

import polars as pl

from crossprof.table import GPU_KINDS, Kind

START, DURATION, ISSUED = pl.col("start"), pl.col("duration"), pl.col("issued")
END = START + DURATION


@dataclass(frozen=True)
class Trace:
    """The events of a run, by kind. Each has a `name`, and a `start` and `duration` in nanoseconds.

    Where the source links GPU work to the API call that launched it, both have the same number
    in `call`, and calls and ranges have a `thread`. An event that never ended has no duration, or a
    negative one. `start` may be left out where no wanted row depends on it.
    """

    events: Mapping[Kind, pl.DataFrame]
    shapes: pl.DataFrame | None  # the name, start and SHAPE of launches: all, or a sample of each kernel's
    span: tuple[int, int] | None = None  # when the capture began and ended


def link_launches(trace: Trace) -> Trace:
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
            issued = found.then(nearest["start"]).otherwise(START)
            events[kind] = table.with_columns(thread=found.then(nearest["thread"]), issued=issued)
        else:
            events[kind] = table.with_columns(issued=START)
    return replace(trace, events=events)


def linked_work(trace: Trace) -> pl.DataFrame | None:
    """Return the GPU work of a linked trace whose thread is known, or None if there is none."""
    work = [
        events.select("thread", "issued", "start", "duration").drop_nulls()
        for kind, events in trace.events.items()
        if kind in GPU_KINDS and "thread" in events.columns
    ]
    return pl.concat(work) if any(events.height for events in work) else None


def between(trace: Trace, first: int | None, last: int | None) -> Trace:
    """Keep what a linked trace issued from `first` and before `last`.

    The time of issue decides, so that work which ran late stays with the frame that asked for it.
    """

    def within(time: pl.Expr) -> pl.Expr:
        late_enough = pl.lit(True) if first is None else time >= first
        early_enough = pl.lit(True) if last is None else time < last
        return late_enough & early_enough

    span = trace.span and (trace.span[0] if first is None else first, trace.span[1] if last is None else last)
    events = {kind: table.filter(within(ISSUED)) for kind, table in trace.events.items()}
    shapes = None if trace.shapes is None else trace.shapes.filter(within(START))
    return replace(trace, events=events, shapes=shapes, span=span)
