"""All that a report shows."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING

from crossprof.analysis.samples import Sample
from crossprof.findings import Finding, Status

if TYPE_CHECKING:  # files are summarised without loading pydantic
    from crossprof.analysis.comparison import Comparison
    from crossprof.manifest import Manifest


@dataclass(frozen=True)
class Place:
    """A build's place in a ranking."""

    rank: int
    name: str  # of the total that decides
    sample: Sample
    ns: float
    ratio: float
    verdict: str | None  # against the baseline, which has none


@dataclass(frozen=True)
class Outcome:
    samples: Sequence[Sample]
    findings: Sequence[Finding] = ()
    status: Status = Status.OK
    comparisons: Sequence[Comparison] = ()
    since: Sequence[Comparison] = ()  # against earlier experiments, without verdicts
    gated: bool = False

    @property
    def manifests(self) -> list[Manifest]:
        return list(
            {sample.experiment: sample.manifest for sample in self.samples if sample.manifest}.values()
        )

    @property
    def rankings(self) -> list[list[Place]]:
        """One for each baseline that has several tested candidates."""
        baselines = dict.fromkeys(comparison.baseline for comparison in self.comparisons)
        found = (_rank([each for each in self.comparisons if each.baseline is one]) for one in baselines)
        return [places for places in found if len(places) > 2]


def _rank(comparisons: Sequence[Comparison]) -> list[Place]:
    sound = [comparison for comparison in comparisons if not comparison.work_vanished]
    first = next((each.headline for each in sound if each.headline and each.headline.estimate), None)
    if not (first and first.baseline_ns):
        return []
    entries: list[tuple[Sample, float, float, str | None]] = [(sound[0].baseline, first.baseline_ns, 1, None)]
    for comparison in sound:
        change = comparison.change(first.key)
        if change and change.estimate and change.ratio and change.candidate_ns:
            entries.append((comparison.candidate, change.candidate_ns, change.ratio, change.verdict))
    entries.sort(key=lambda entry: entry[2])
    return [Place(rank, first.key[1], *entry) for rank, entry in enumerate(entries, 1)]
