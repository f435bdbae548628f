"""These functions tell the time that recurs in a program's main loop from one-off time, such as start-up."""

from collections.abc import Sequence
from dataclasses import dataclass

import polars as pl

from crossprof.profilers.aggregate.launches import DURATION, START
from crossprof.profilers.aggregate.measured import Measured

_PATTERN = 3  # What happens fewer times than this is one-off.
_FEWEST_TURNS = _PATTERN + 2  # The first and the last are not measured.
_NAME = pl.col("name")


@dataclass(frozen=True)
class MainLoop:
    """This is the part of a program's main loop that is measured."""

    start: int
    end: int
    share: float  # of the loop's turns

    def tally(self, events: pl.DataFrame) -> pl.DataFrame:
        """Return each name's `total` time in the loop and its few `longest` events, for one batch."""
        inside = events.lazy().filter(START.is_between(self.start, self.end, "left"))
        tallied = inside.group_by("name").agg(total=DURATION.sum(), longest=DURATION.top_k(_PATTERN))
        return tallied.cast({"name": pl.String}).collect()


def main_loop(measured: Measured) -> MainLoop | None:
    """Find the main loop by its costliest kernel or graph. Return None if none is launched often enough.

    It is measured from the second launch to the last, since the first often belongs to a warm-up. Frames
    that are too few for that are taken whole.
    """
    trace, frames = measured.trace, measured.frames
    if frames and frames.count < _FEWEST_TURNS:
        return MainLoop(*frames.window, share=1)
    candidates = []
    for kind, events in trace.events.items():
        if kind in ("kernel", "graph"):
            totals = events.lazy().group_by("name").agg(pl.len(), DURATION.sum()).collect()
            candidates += [(ns, name, kind) for name, count, ns in totals.rows() if count >= _FEWEST_TURNS]
    if not candidates:
        return None
    _, name, kind = max(candidates)
    launches = trace.events[kind].lazy().filter(name=name)
    bounds = launches.select(start=START.bottom_k(2).max(), end=START.max(), share=1 - 2 / pl.len())
    return MainLoop(**bounds.collect().row(0, named=True))


def with_recurring_time(
    rows: pl.DataFrame, loop: MainLoop | None, tallies: Sequence[pl.DataFrame]
) -> pl.DataFrame:
    """Give rows of one kind their `recurring_ns`: their time if all the loop were like its measured part."""
    if loop is None:
        return rows.with_columns(recurring_ns=0.0)
    steady = _without_stalls(pl.concat(tallies))
    measured = _NAME.replace_strict(steady["name"], steady["total"], default=0, return_dtype=pl.Float64)
    return rows.with_columns(recurring_ns=pl.min_horizontal(measured / loop.share, "total_ns"))


def _without_stalls(tallies: pl.DataFrame) -> pl.DataFrame:
    """Return each name's `total`, in which no event counts for more than the third longest of its cause.

    Names that differ only in numbers are one cause, since a program may number each turn's ranges.
    """
    cause = _NAME.str.replace_all(r"\d+", "*")
    longest = pl.col("longest")
    usual = pl.when(pl.len() >= _PATTERN).then(longest.top_k(_PATTERN).min()).otherwise(0).over("cause")
    events = tallies.select("name", "longest", cause=cause).explode("longest")
    stalls = events.select("name", total=-(longest - usual).clip(lower_bound=0))
    return pl.concat([tallies.select("name", "total"), stalls], how="vertical_relaxed").group_by("name").sum()
