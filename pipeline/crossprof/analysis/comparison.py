"""Compares samples row by row. docs/comparing.md gives the rules and their reasons."""

from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from math import isclose
from statistics import fmean, geometric_mean

from crossprof.analysis import row_names, statistical_test
from crossprof.analysis.pairs import Pair
from crossprof.analysis.rows import BUSY, FRAME, WALL, Key, Row, total_first
from crossprof.analysis.samples import Sample
from crossprof.analysis.statistical_test import Estimate, Verdict
from crossprof.model.config import Compare
from crossprof.model.findings import UsageError
from crossprof.model.table import GPU_KINDS, ROW_KINDS

PER_CALL = "call"
GATED_SHARE = 0.01  # of GPU time
_LAUNCHED = ("kernel", "graph")
_FUSED = 2  # a launch that takes this many times as long has taken over the work of others
_LOOKS_EQUAL = 1e-3  # reports show three digits
_TICK_NS = 32  # of the GPU's timer on a Jetson
_FINEST_SPREAD = 1e-4  # text reports round to about five digits


@dataclass(frozen=True, eq=False)
class Change:
    """One row in two samples. It is missing from one of them if it was added or removed."""

    key: Key
    before: Row | None
    after: Row | None
    before_values: Mapping[int, float]  # by round
    after_values: Mapping[int, float]
    threshold: float  # a fraction
    gated: bool  # it fails the gate if it is slower
    minor: bool  # it takes 1% or less of the time of its kind
    uneven: bool = False  # its fixed part is divided by different counts, so it gets no verdict
    estimate: Estimate | None = None
    p_adjusted: float | None = None
    tests: float = 1  # a lone change in this row needs a p below ALPHA / tests
    verdict: Verdict = "inconclusive"

    @cached_property
    def has_zeros(self) -> bool:
        """Some run took no time in this row, so its values have no logarithms."""
        return 0 in self.before_values.values() or 0 in self.after_values.values()

    @cached_property
    def baseline_ns(self) -> float | None:
        return self._middle(self.before_values)

    @cached_property
    def candidate_ns(self) -> float | None:
        return self._middle(self.after_values)

    def _middle(self, values: Mapping[int, float]) -> float | None:
        if len(set(values.values())) <= 1:
            return next(iter(values.values()), None)  # exactly, not by way of a logarithm
        return fmean(values.values()) if self.has_zeros else geometric_mean(values.values())

    @property
    def timed(self) -> bool:
        """Both sides have a time. One of them may be 0, and then there is no ratio."""
        times = self.baseline_ns, self.candidate_ns
        return None not in times and any(times)

    @property
    def beyond_threshold(self) -> bool:
        """By its size alone, whether or not a test bears it out."""
        return abs(self.ratio - 1) > self.threshold if self.ratio else self.timed

    @property
    def interval(self) -> tuple[float, float] | None:
        return self.estimate.interval if self.estimate else None

    @property
    def detectable(self) -> float | None:
        return self.estimate.detectable(self.tests, self.threshold) if self.estimate else None

    @property
    def runs(self) -> int:
        return min(len(self.before_values), len(self.after_values))

    @property
    def rounds_needed(self) -> int | None:
        return self.estimate.rounds_needed(self.runs, self.tests, self.threshold) if self.estimate else None

    @property
    def ratio(self) -> float | None:
        return self.candidate_ns / self.baseline_ns if self.baseline_ns and self.candidate_ns else None

    @property
    def ratio_per_call(self) -> float | None:
        before, after = (row.mean_ns if row else None for row in (self.before, self.after))
        return after / before if before and after else None

    @property
    def renamed(self) -> bool:
        return bool(self.before and self.after and self.before.name != self.after.name)

    @property
    def regressed(self) -> bool:
        return self.gated and self.verdict == "slower"


@dataclass(frozen=True)
class Comparison(Pair):
    per: str | None  # what the values are divided by, if anything: "frame", "call" or a row's name
    changes: Sequence[Change]  # the totals, and then the rest by the time gained or lost

    @property
    def totals(self) -> list[Change]:
        return [change for change in self.changes if change.key[0] == "total"]

    def change(self, key: Key) -> Change | None:
        return self._by_key.get(key)

    @cached_property
    def _by_key(self) -> dict[Key, Change]:
        return {change.key: change for change in self.changes}

    @cached_property
    def frame_range(self) -> Change | None:
        """The NVTX range whose line would only repeat that of the frame time."""
        frame = self.change(FRAME)
        if not (frame and frame.baseline_ns and frame.candidate_ns):
            return None
        distances = {
            change: abs(change.baseline_ns / frame.baseline_ns - 1)
            + abs(change.candidate_ns / frame.candidate_ns - 1)
            for change in self.changes
            if change.key[0] == "nvtx"
            and change.verdict == frame.verdict
            and change.baseline_ns
            and change.candidate_ns
        }
        nearest = min(distances, key=distances.__getitem__, default=None)
        return nearest if nearest and distances[nearest] < _LOOKS_EQUAL else None

    @property
    def distinct(self) -> list[Change]:
        """The changes that are worth a line each."""
        return [change for change in self.changes if change is not self.frame_range]

    def per_of(self, key: Key) -> str:
        """What one row's values are per. Frame time is always per frame, and a total has no calls."""
        if key == FRAME or (self.per == PER_CALL and key[0] == "total"):
            return "frame" if self.change(FRAME) else "run"
        return self.per or "run"

    @property
    def headline(self) -> Change | None:
        """The total that is nearest to what the program's user waits for."""
        found = (self.change(key) for key in (FRAME, BUSY, WALL))
        return next((change for change in found if change and change.ratio), None)

    @cached_property
    def work_vanished(self) -> bool:
        """Most kernel launches are gone, nothing took their place, and the program gained nothing by it."""
        kernels = [change for change in self.changes if change.key[0] in _LAUNCHED]
        work = {change: change.before.total_ns or 0 for change in kernels if change.before}
        # A kernel that got faster still does its work, and one that got slower may do another's too.
        left = sum(ns * (each.ratio or 0) / min(each.ratio_per_call or 1, 1) for each, ns in work.items())
        replaced = any(
            change.verdict == "added" or (change.gated and (change.ratio_per_call or 1) > _FUSED)
            for change in kernels
        )
        gained = any(_gained(change) for change in self.totals if change.key in (FRAME, WALL))
        return left < sum(work.values()) / 2 and not replaced and not gained


def compare(pairs: Sequence[Pair], settings: Compare, per: str | None = None) -> list[Comparison]:
    """Every test of every pair is corrected together, so the whole report has one chance of a false alarm."""
    comparisons = [line_up(pair, settings, per) for pair in pairs if pair.comparable]
    estimates = {
        change: estimate
        for each in comparisons
        for change in each.changes
        if (estimate := _estimate(each, change))
    }
    weights = statistical_test.weights([change.gated for change in estimates])
    adjusted = statistical_test.holm([estimate.p for estimate in estimates.values()], weights)
    whole = sum(weights)
    judged = {
        change: replace(
            change,
            estimate=estimate,
            p_adjusted=p,
            tests=whole / weight,
            verdict=estimate.verdict(p, change.threshold),
        )
        for (change, estimate), p, weight in zip(estimates.items(), adjusted, weights, strict=True)
    }
    return [
        _without_gains_from_lost_work(
            replace(each, changes=[judged.get(change, change) for change in each.changes])
        )
        for each in comparisons
    ]


def line_up(pair: Pair, settings: Compare, per: str | None = None) -> Comparison:
    """Match the rows and find their ratios, without testing anything."""
    a, b = pair.baseline.in_form(pair.form), pair.candidate.in_form(pair.form)
    framed = FRAME in a.rows and FRAME in b.rows
    units = {sample: _unit(sample, per, framed) for sample in (a, b)}

    def values(sample: Sample, row: Row | None) -> dict[int, float]:
        if row is None:
            return {}
        own = row.key == FRAME or (per == PER_CALL and row.kind != "total")
        return row.values(row if own else units[sample])

    changes = []
    for key, before, after in _match(a.rows, b.rows):
        first, second = values(a, before), values(b, after)
        if pair.interleaved and (both := first.keys() & second.keys()):
            first, second = ({round: side[round] for round in sorted(both)} for side in (first, second))
        shares = [sample.share(row) for sample, row in ((a, before), (b, after)) if row]
        minor = key[0] != "total" and all(share is not None and share <= GATED_SHARE for share in shares)
        counts = ROW_KINDS[key[0]].gated and not (minor and key[0] in GPU_KINDS)
        ignored = any(row_names.matches(key, pattern) for pattern in settings.ignore)
        verdict: Verdict = "added" if before is None else "removed" if after is None else "inconclusive"
        limit = threshold(key, settings)
        uneven = key == WALL and _is_uneven((before, after), (units[a], units[b]), limit)
        gated = counts and not (ignored or uneven)
        changes.append(
            Change(key, before, after, first, second, limit, gated, minor, uneven, verdict=verdict)
        )
    unit = per or ("frame" if framed else None)
    return Comparison(pair.baseline, pair.candidate, unit, sorted(changes, key=_place))


def threshold(key: Key, settings: Compare) -> float:
    """As a fraction. The first pattern that matches wins."""
    matching = (
        percent for pattern, percent in settings.thresholds.items() if row_names.matches(key, pattern)
    )
    return next(matching, settings.threshold) / 100


def recounted(changes: Sequence[Change]) -> list[Change]:
    """The kernels and graphs that the two builds launched a different number of times."""
    return [
        change
        for change in changes
        if change.key[0] in _LAUNCHED
        and change.before
        and change.after
        and change.before.count != change.after.count
    ]


def _is_uneven(walls: Sequence[Row | None], units: Sequence[Row | None], limit: float) -> bool:
    """Whether the two builds ran neither equally long nor for equally many frames.

    Wall time includes start-up and exit, and a longer run spreads those over more frames.
    """
    times, counts = [row and row.total_ns for row in walls], [row and row.count for row in units]
    return all(a and b and not isclose(a, b, rel_tol=limit) for a, b in (times, counts))


def _gained(change: Change) -> bool:
    return change.verdict == "faster" if change.estimate else (change.ratio or 1) < 1 - change.threshold


def _unit(sample: Sample, per: str | None, framed: bool) -> Row | None:
    """The row whose count divides the others' times."""
    if per in (None, PER_CALL):
        return sample.rows[FRAME] if framed else None
    rows = [row for row in sample.rows.values() if row.counts and row.kind != "total"]
    found = [row for row in rows if row.name == per] or [
        row for row in rows if per in row_names.spellings(row.key)
    ]
    if len(found) == 1:
        return found[0]
    if per == "frame" and framed:
        return sample.rows[FRAME]
    choices = [row.key for row in found or rows if row.kind in ("nvtx", "kernel")][:8]
    raise UsageError(
        "unknown-row",
        f"--per {per!r} names {len(found) or 'no'} rows of {sample.label}, and must name one.",
        "Give `call`, or an NVTX range or a kernel that every build has"
        + (f", such as {', '.join(row_names.labels(choices, 60).values())}." if choices else "."),
        stage="compare",
    )


def _match(
    before: Mapping[Key, Row], after: Mapping[Key, Row]
) -> Iterator[tuple[Key, Row | None, Row | None]]:
    """By whole name, and then kernels by stem where that leaves no choice."""
    leftovers: dict[Key, tuple[list[Row], list[Row]]] = defaultdict(lambda: ([], []))
    for key, row in {**before, **after}.items():
        if key in before and key in after:
            yield key, before[key], after[key]
        elif key not in (FRAME, WALL):  # one source not telling these is no change in the program
            loose = (row.kind, row_names.identity(row.name)) if row.kind == "kernel" else key
            leftovers[loose][key in after].append(row)
    for removed, added in leftovers.values():
        if len(removed) == len(added) == 1:
            yield added[0].key, removed[0], added[0]
        else:
            yield from ((row.key, row, None) for row in removed)
            yield from ((row.key, None, row) for row in added)


def _place(change: Change) -> tuple[int, float, Key]:
    return total_first(change.key), -abs((change.candidate_ns or 0) - (change.baseline_ns or 0)), change.key


def _estimate(comparison: Comparison, change: Change) -> Estimate | None:
    before, after = change.before_values, change.after_values
    if not (change.before and change.after and comparison.same_board and comparison.same_profiler):
        return None
    if change.runs < 2 or change.uneven or not change.timed:
        return None
    if comparison.per and comparison.per_of(change.key) == "run" and recounted(comparison.changes):
        return None  # these totals are per run, and the runs did different amounts of work
    shortest = min(ns for row in (change.before, change.after) for ns in row.totals.values() if ns)
    resolution = max(_FINEST_SPREAD, _TICK_NS / shortest)
    first, second = list(before.values()), list(after.values())
    in_pairs = comparison.interleaved and before.keys() == after.keys()
    if change.has_zeros:
        return statistical_test.difference(first, second, resolution, in_pairs=in_pairs)
    return (statistical_test.paired if in_pairs else statistical_test.welch)(first, second, resolution)


def _without_gains_from_lost_work(comparison: Comparison) -> Comparison:
    """A program that fell back to the CPU did not get faster, however little its GPU now does."""
    if not comparison.work_vanished:
        return comparison
    changes = [
        replace(change, verdict="inconclusive")
        if change.verdict == "faster" and (change.key == BUSY or change.key[0] in GPU_KINDS)
        else change
        for change in comparison.changes
    ]
    return replace(comparison, changes=changes)
