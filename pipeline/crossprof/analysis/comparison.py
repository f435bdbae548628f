"""Compares samples row by row. docs/comparing.md gives the rules and their reasons."""

from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from statistics import geometric_mean

from crossprof.analysis import names, significance
from crossprof.analysis.pairs import Pair
from crossprof.analysis.rows import BUSY, FRAME, WALL, Key, Row, total_first
from crossprof.analysis.samples import Sample
from crossprof.analysis.significance import Estimate, Verdict
from crossprof.config import Compare
from crossprof.findings import UsageError
from crossprof.table import GPU_KINDS

PER_CALL = "call"
GATED_SHARE = 0.01  # of GPU time
_LAUNCHED = ("kernel", "graph")
_FUSED = 2  # a launch that takes this many times as long has taken over the work of others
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
    estimate: Estimate | None = None
    p_adjusted: float | None = None
    detectable: float | None = None
    verdict: Verdict = "inconclusive"

    @cached_property
    def baseline_ns(self) -> float | None:
        return _middle(self.before, self.before_values)

    @cached_property
    def candidate_ns(self) -> float | None:
        return _middle(self.after, self.after_values)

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
    estimates = [[_estimate(each, change) for change in each.changes] for each in comparisons]
    p_values = [estimate.p for row in estimates for estimate in row if estimate]
    adjusted = iter(significance.holm(p_values))

    def judge(change: Change, estimate: Estimate | None) -> Change:
        if estimate is None:
            return change
        p = next(adjusted)
        return replace(
            change,
            estimate=estimate,
            p_adjusted=p,
            detectable=estimate.detectable(len(p_values), change.threshold),
            verdict=estimate.verdict(p, change.threshold),
        )

    return [
        _doubt_idle_gpu(replace(each, changes=list(map(judge, each.changes, row))))
        for each, row in zip(comparisons, estimates, strict=True)
    ]


def line_up(pair: Pair, settings: Compare, per: str | None = None) -> Comparison:
    """Match the rows and find their ratios, without testing anything."""
    a, b = pair.baseline, pair.candidate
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
        counts = key[0] in ("total", "nvtx") or (key[0] in GPU_KINDS and not minor)
        ignored = any(names.matches(key, pattern) for pattern in settings.ignore)
        verdict: Verdict = "added" if before is None else "removed" if after is None else "inconclusive"
        limit = threshold(key, settings)
        changes.append(
            Change(key, before, after, first, second, limit, counts and not ignored, minor, verdict=verdict)
        )
    return Comparison(a, b, per or ("frame" if framed else None), sorted(changes, key=_place))


def threshold(key: Key, settings: Compare) -> float:
    """As a fraction. The first pattern that matches wins."""
    matching = (percent for pattern, percent in settings.thresholds.items() if names.matches(key, pattern))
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


def _gained(change: Change) -> bool:
    return change.verdict == "faster" if change.estimate else (change.ratio or 1) < 1 - change.threshold


def _unit(sample: Sample, per: str | None, framed: bool) -> Row | None:
    """The row whose count divides the others' times."""
    if per in (None, PER_CALL):
        return sample.rows[FRAME] if framed else None
    rows = [row for row in sample.rows.values() if row.counts and row.kind != "total"]
    found = [row for row in rows if row.name == per] or [
        row for row in rows if per in names.spellings(row.key)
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
        + (f", such as {', '.join(names.labels(choices, 60).values())}." if choices else "."),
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
            loose = (row.kind, names.identity(row.name)) if row.kind == "kernel" else key
            leftovers[loose][key in after].append(row)
    for removed, added in leftovers.values():
        if len(removed) == len(added) == 1:
            yield added[0].key, removed[0], added[0]
        else:
            yield from ((row.key, row, None) for row in removed)
            yield from ((row.key, None, row) for row in added)


def _middle(row: Row | None, values: Mapping[int, float]) -> float | None:
    if len(set(values.values())) == 1:
        return next(iter(values.values()))  # exactly, not by way of a logarithm
    if values:
        return geometric_mean(values.values())
    return 0.0 if row and row.total_ns == 0 else None


def _place(change: Change) -> tuple[int, float, Key]:
    return total_first(change.key), -abs((change.candidate_ns or 0) - (change.baseline_ns or 0)), change.key


def _estimate(comparison: Comparison, change: Change) -> Estimate | None:
    before, after = change.before_values, change.after_values
    if not (change.before and change.after and comparison.same_board and comparison.same_profiler):
        return None
    if min(len(before), len(after)) < 2:
        return None
    if comparison.per and comparison.per_of(change.key) == "run" and recounted(comparison.changes):
        return None  # these totals are per run, and the runs did different amounts of work
    resolution = max(
        _FINEST_SPREAD, _TICK_NS / min(*change.before.totals.values(), *change.after.totals.values())
    )
    test = (
        significance.paired
        if comparison.interleaved and before.keys() == after.keys()
        else significance.welch
    )
    return test(list(before.values()), list(after.values()), resolution)


def _doubt_idle_gpu(comparison: Comparison) -> Comparison:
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
