"""Tests each row of some pairs and gives it a verdict. docs/comparing.md has the rules and their reasons."""

from collections.abc import Sequence
from dataclasses import replace

from crossprof.analysis import statistical_test
from crossprof.analysis.change import Change
from crossprof.analysis.comparison import Comparison, recounted
from crossprof.analysis.matching import line_up
from crossprof.analysis.pairs import Pair
from crossprof.analysis.rows import BUSY
from crossprof.analysis.statistical_test import Estimate
from crossprof.model.config import Compare
from crossprof.model.table import GPU_KINDS

_TICK_NS = 32  # The GPU's timer on a Jetson advances in steps of this size.
_FINEST_SPREAD = 1e-4  # Text reports round to about five digits.


def compare(pairs: Sequence[Pair], settings: Compare, per: str | None = None) -> list[Comparison]:
    """Line up each pair and give its rows verdicts.

    All the tests of all the pairs are corrected together, so the whole report has one chance of a false
    alarm.
    """
    comparisons = [line_up(pair, settings, per) for pair in pairs if pair.comparable]
    estimates: dict[Change, Estimate] = {}
    for comparison in comparisons:
        for change in comparison.changes:
            if estimate := _estimate(comparison, change):
                estimates[change] = estimate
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


def _estimate(comparison: Comparison, change: Change) -> Estimate | None:
    """Test one row, or return None if its two sides cannot be tested against each other."""
    before, after = change.before_values, change.after_values
    if not (change.before and change.after and comparison.same_board and comparison.same_profiler):
        return None
    if change.runs < 2 or change.uneven or not change.timed:
        return None
    if comparison.per and comparison.per_of(change.key) == "run" and recounted(comparison.changes):
        return None  # These totals are per run, and the runs did different amounts of work.
    shortest = min(ns for row in (change.before, change.after) for ns in row.totals.values() if ns)
    resolution = max(_FINEST_SPREAD, _TICK_NS / shortest)
    first, second = list(before.values()), list(after.values())
    in_pairs = comparison.interleaved and before.keys() == after.keys()
    if change.has_zeros:
        return statistical_test.difference(first, second, resolution, in_pairs=in_pairs)
    test = statistical_test.paired if in_pairs else statistical_test.welch
    return test(first, second, resolution)


def _without_gains_from_lost_work(comparison: Comparison) -> Comparison:
    """Withdraw the GPU's gains if its work vanished. A program that fell back to the CPU is not faster."""
    if not comparison.work_vanished:
        return comparison
    changes = [
        replace(change, verdict="inconclusive")
        if change.verdict == "faster" and (change.key == BUSY or change.key[0] in GPU_KINDS)
        else change
        for change in comparison.changes
    ]
    return replace(comparison, changes=changes)
