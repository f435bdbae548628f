"""Which samples are set against which, and whether the pair can be given verdicts."""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass

from crossprof.analysis.samples import Sample


@dataclass(frozen=True)
class Pair:
    baseline: Sample
    candidate: Sample

    @property
    def interleaved(self) -> bool:
        """The two took turns on one board, so their runs pair up by round."""
        a, b = self.baseline, self.candidate
        return a.experiment is not None and (a.experiment, a.board) == (b.experiment, b.board)

    @property
    def same_board(self) -> bool:
        """As far as anyone can tell: a file names its GPU at best."""
        a, b = self.baseline, self.candidate
        if a.experiment and b.experiment:
            return self.interleaved or (a.machine is not None and a.machine == b.machine)
        return not (a.device and b.device) or a.device == b.device

    @property
    def same_profiler(self) -> bool:
        return self.baseline.profiler == self.candidate.profiler

    @property
    def comparable(self) -> bool:
        """A kernel replayed for its metrics does not take the time that it takes in a trace."""
        return self.baseline.counters == self.candidate.counters


def within(samples: Sequence[Sample]) -> list[Pair]:
    """One experiment: on each board, every build against the first that worked."""
    boards = defaultdict(list)
    for sample in samples:
        if sample.usable:
            boards[sample.board].append(sample)
    return [
        Pair(baseline, candidate) for baseline, *candidates in boards.values() for candidate in candidates
    ]


def between(baselines: Sequence[Sample], candidates: Sequence[Sample]) -> list[Pair]:
    """Each candidate against its nearest match: the same board if there is one, and then the same build."""

    def likeness(pair: Pair) -> tuple[bool, bool, bool]:
        a, b = pair.baseline, pair.candidate
        return pair.same_board, a.build == b.build, a.board == b.board

    usable = [baseline for baseline in baselines if baseline.usable]
    return [
        max((Pair(baseline, candidate) for baseline in usable), key=likeness)
        for candidate in candidates
        if usable and candidate.usable
    ]
