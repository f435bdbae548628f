"""Puts the builds of a batch in order, and says whether the first is really ahead."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Hashable, Iterator, Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING

from crossprof.analysis.samples import Sample

if TYPE_CHECKING:  # Files are summarised without loading pydantic.
    from crossprof.analysis.change import Change
    from crossprof.analysis.comparison import Comparison


@dataclass(frozen=True)
class Place:
    """A place is one build in a ranking. A baseline's place has no change."""

    sample: Sample
    baseline: Sample
    value: float
    ratio: float
    change: Change | None

    @property
    def contrast(self) -> Hashable:
        """Return a key that is equal for ratios of the same two builds, or None for identical builds."""
        sides = self.sample.identity, self.baseline.identity
        return None if sides[0] == sides[1] else sides

    @property
    def verdict(self) -> str | None:
        return self.change.verdict if self.change else None


@dataclass(frozen=True)
class Ranking:
    name: str  # The total or metric of this name decides the order.
    places: Sequence[Place]  # The best ratio comes first.
    unit: str | None = None  # It is None for a duration.

    @property
    def ranks(self) -> list[int]:
        """Return each place's rank. Identical builds share one, since only noise sets them apart."""
        first: dict[Hashable, int] = {}
        return [first.setdefault(place.contrast, rank) for rank, place in enumerate(self.places, 1)]

    @property
    def own_baselines(self) -> bool:
        """Tell whether each build has its own baseline.

        The first build then gained most, and need not be the fastest.
        """
        return len({place.baseline for place in self.places}) > 1

    @property
    def leader(self) -> Sample | None:
        """Return the first build, if the runs set it apart from all the others."""
        first, *rest = self.places
        if self.ranks.count(1) > 1 or (first.change and not first.change.improved):
            return None
        return first.sample if all(_is_ahead(first, other) for other in rest) else None


def rankings(comparisons: Sequence[Comparison]) -> list[Ranking]:
    """Rank the candidates of each baseline that has several, and a board's lone candidates in a matrix."""
    by_baseline, lone = defaultdict(list), defaultdict(list)
    for each in comparisons:
        by_baseline[each.baseline].append(each)
    for baseline, (only, *others) in by_baseline.items():
        if only.interleaved and not others:
            lone[baseline.experiment, baseline.board].append(only)
    shared = (_rank(group, with_baseline=True) for group in by_baseline.values())
    apart = (_rank(group, with_baseline=False) for group in lone.values())
    return [ranking for ranking in (*shared, *apart) if ranking]


def _rank(comparisons: Sequence[Comparison], *, with_baseline: bool) -> Ranking | None:
    sound = [comparison for comparison in comparisons if not comparison.work_vanished]
    lead = next((each.headline for each in sound if each.headline and each.headline.estimate), None)
    if not (lead and lead.baseline_value):
        return None
    places = list(_candidates(sound, lead))
    if len(places) < 2:
        return None
    if with_baseline:
        baseline = sound[0].baseline
        places.insert(0, Place(baseline, baseline, lead.baseline_value, 1, None))
    places.sort(key=lambda place: place.ratio, reverse=lead.higher_is_better)
    return Ranking(lead.key[1], places, lead.unit)


def _candidates(comparisons: Sequence[Comparison], lead: Change) -> Iterator[Place]:
    for comparison in comparisons:
        change = comparison.change(lead.key)
        if change and change.estimate and change.ratio and (value := change.candidate_value):
            yield Place(comparison.candidate, comparison.baseline, value, change.ratio, change)


def _is_ahead(first: Place, other: Place) -> bool:
    """Tell whether the runs set the first place apart from another.

    A verdict sets a build apart from the baseline. Two candidates need intervals that do not meet.
    """
    if first.change is None:
        return bool(other.change and other.change.worsened)
    if other.change is None:
        return first.change.improved
    low, high = (
        (other.change, first.change) if first.change.higher_is_better else (first.change, other.change)
    )
    far_enough = max(first.ratio, other.ratio) / min(first.ratio, other.ratio) > 1 + first.change.threshold
    return bool(far_enough and low.interval and high.interval and low.interval[1] < high.interval[0])
