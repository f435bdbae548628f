"""A stopping rule says whether a board may skip the rest of its automatic rounds.

The statistics are imported at the first look, since NumPy would otherwise delay every first run.
"""

from __future__ import annotations

from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING

import polars as pl

from crossprof.analysis import pairs
from crossprof.analysis.rows import FRAME, WALL
from crossprof.analysis.samples import Sample, samples_of
from crossprof.store import Experiment

if TYPE_CHECKING:
    from crossprof.analysis.change import Change
    from crossprof.analysis.comparison import Comparison
    from crossprof.analysis.sequential import Look


@dataclass(frozen=True)
class Standing:
    """How far a board is from its verdicts."""

    done: bool
    text: str = ""  # for the display of progress


# A rule gets the experiment so far, a board's name, and the builds that still work there. It is asked before
# each automatic round, in that board's thread. It reads only what is stored, so a resumed experiment stops
# where it would have stopped anyway.
StoppingRule = Callable[[Experiment, str, Sequence[str]], Standing]


def until_settled(awaited: Callable[[Comparison], Iterable[Change]]) -> StoppingRule:
    """Return the rule that stops once the awaited rows of each comparison are settled or too noisy to be."""

    def rule(experiment: Experiment, board: str, builds: Sequence[str]) -> Standing:
        from crossprof.analysis import sequential, verdicts

        manifest = experiment.manifest
        kept = [each.number for each in manifest.whole_rounds(board, builds) if not each.dropped]
        if len(kept) < sequential.FIRST_LOOK:
            return Standing(done=False)
        comparisons = verdicts.compare(
            pairs.within(_samples(experiment, board, builds, kept)), manifest.compare
        )
        changes = [change for each in comparisons for change in awaited(each) if change.estimate]
        if not changes:
            return Standing(done=True)
        look = verdicts.look(changes, len(kept), manifest.planned_rounds, boards=len(manifest.boards))
        return Standing(not look.open.any(), _described(look, comparisons))

    return rule


def _gated(comparison: Comparison) -> Iterator[Change]:
    """Yield the rows that can fail the gate. Beside frame time, wall time is awaited only if it has moved.

    It then adds only start-up and exit. Those include the profiler's own, which vary by tenths of a second,
    so proving them the same would take a quiet board to its last round.
    """
    framed = any(change.key == FRAME and change.gated for change in comparison.changes)
    for change in comparison.changes:
        if change.gated and (change.beyond_threshold or not (framed and change.key == WALL)):
            yield change


when_gate_is_settled = until_settled(_gated)


def _samples(experiment: Experiment, board: str, builds: Sequence[str], kept: list[int]) -> list[Sample]:
    """Return the samples that the report would have, if the board stopped now."""
    table = experiment.table().filter(pl.col("board") == board, pl.col("round").is_in(kept))
    return [
        replace(sample, cell=sample.cell.model_copy(update={"status": "ok"}))
        for sample in samples_of(experiment.manifest, table)
        if sample.cell and sample.board == board and sample.build in builds
    ]


def _described(look: Look, comparisons: Sequence[Comparison]) -> str:
    text = f"{(look.changed | look.same).sum()} of {look.open.size} rows settled"
    if look.too_noisy.any():
        text += f", {look.too_noisy.sum()} too noisy"
    headline = comparisons[0].headline if len(comparisons) == 1 else None
    if headline and headline.ratio:
        text += f"; {headline.key[1]} {headline.ratio - 1:+.1%} so far"
    return text
