"""These functions tie GPU work to the call that launched it, since it may run long after that call."""

from dataclasses import replace

import polars as pl

from crossprof.model.table import GPU_KINDS
from crossprof.profilers.contents import Trace

START, DURATION, ISSUED = pl.col("start"), pl.col("duration"), pl.col("issued")
END = START + DURATION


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
