"""Tests whether one set of times differs from another. Each run gives one time.

The tests are on logarithms, or on the times themselves where some are 0.
"""

from bisect import bisect_left
from collections.abc import Sequence
from dataclasses import dataclass, replace
from math import exp, fsum, inf, log, sqrt
from statistics import covariance, fmean
from typing import Literal

import numpy as np
from numpy.typing import ArrayLike

from crossprof.analysis import spikes
from crossprof.analysis.spikes import Flags, Floats

Verdict = Literal["slower", "faster", "worse", "better", "same", "inconclusive", "added", "removed"]
ALPHA = 0.05
UNGATED_SHARE = 0.1  # The rows that cannot fail the gate get no more than this share of ALPHA.
MOST_ROUNDS = 1000


@dataclass(frozen=True)
class Estimate:
    """An estimate is a log ratio, with its standard error and degrees of freedom."""

    mean: float
    error: float
    freedom: float

    @property
    def p(self) -> float:
        from scipy.special import stdtr  # SciPy is slow to load, and single runs need no test.

        return float(2 * stdtr(self.freedom, -abs(self.mean) / self.error))

    def margin(self, alpha: float) -> float:
        from scipy.special import stdtrit

        return float(-stdtrit(self.freedom, alpha / 2) * self.error)

    @property
    def interval(self) -> tuple[float, float] | None:
        """Return the 95% interval of the ratio, if it is bounded."""
        margin = min(self.margin(ALPHA), 100)  # Two wild runs would overflow without the cap.
        return exp(self.mean - margin), exp(self.mean + margin)

    def verdict(self, p_adjusted: float, threshold: float) -> Verdict:
        """Give the verdict. The threshold works both ways alike, so swapping the builds mirrors it."""
        low, high = 1 / (1 + threshold), 1 + threshold
        if p_adjusted < ALPHA and not low <= self._ratio(self.mean) <= high:
            return "slower" if self.mean > 0 else "faster"
        interval = self.interval
        return "same" if interval and low <= interval[0] and interval[1] <= high else "inconclusive"

    def detectable(self, tests: float, threshold: float) -> float | None:
        """Return the smallest lone change, as a fraction, that would get a verdict at ALPHA / tests."""
        smallest = self._ratio(self.margin(ALPHA / tests)) - 1
        return None if smallest == inf else max(smallest, threshold)

    def rounds_needed(self, runs: int, tests: float, threshold: float) -> int | None:
        """Return how many runs as noisy as these would show the change seen, or else one of `threshold`.

        It is None if MOST_ROUNDS would not.
        """
        change = max(abs(self.mean), self.shift(1 + threshold))

        def enough(more: int) -> bool:
            error, freedom = self.error * sqrt(runs / more), self.freedom * (more - 1) / (runs - 1)
            return replace(self, error=error, freedom=freedom).margin(ALPHA / tests) < change

        needed = runs + bisect_left(range(runs, MOST_ROUNDS + 1), True, key=enough)
        return needed if needed <= MOST_ROUNDS else None

    def _ratio(self, shift: float) -> float:
        """Return the ratio that a difference on the test's own scale stands for."""
        return exp(min(shift, 100))

    def shift(self, ratio: float) -> float:
        """Return the difference on the test's own scale that stands for a ratio."""
        return log(ratio)


@dataclass(frozen=True)
class Difference(Estimate):
    """This estimate is a difference between means, for a row that is 0 or less in some runs."""

    baseline: float  # This is the baseline's mean.
    baseline_variance: float  # This is the variance of that mean.
    shared_variance: float  # This is the covariance of that mean and the difference.

    @property
    def interval(self) -> tuple[float, float] | None:
        """Return Fieller's interval, which is unbounded if the baseline's mean may be 0."""
        t_squared = (self.margin(ALPHA) / self.error) ** 2
        a = self.baseline**2 - t_squared * self.baseline_variance
        if a <= 0:
            return None
        b = self.mean * self.baseline - t_squared * self.shared_variance
        c = self.mean**2 - t_squared * self.error**2
        reach = sqrt(max(b**2 - a * c, 0))
        return max(1 + (b - reach) / a, 0), 1 + (b + reach) / a

    def _ratio(self, shift: float) -> float:
        return 1 + shift / abs(self.baseline) if self.baseline else inf

    def shift(self, ratio: float) -> float:
        return (ratio - 1) * abs(self.baseline)


@dataclass(frozen=True)
class Estimates:
    """Many estimates at once, as arrays of one shape."""

    mean: Floats
    error: Floats
    freedom: Floats

    @property
    def p(self) -> Floats:
        from scipy.special import stdtr

        p: Floats = 2 * stdtr(self.freedom, -abs(self.mean) / self.error)
        return p

    def margin(self, alpha: float) -> Floats:
        from scipy.special import stdtrit

        freedoms, places = np.unique(self.freedom, return_inverse=True)  # The quantile is slow to compute.
        margin: Floats = -stdtrit(freedoms, alpha / 2)[places].reshape(self.freedom.shape) * self.error
        return margin

    def only(self) -> Estimate:
        return Estimate(self.mean.item(), self.error.item(), self.freedom.item())


def paired(before: Floats, after: Floats, resolution: float, kept: Flags | bool = True) -> Estimates:
    """Run the paired t-test on the kept rounds, which lie along the last axis, of builds that took turns.

    No spread is taken to be below `resolution`, so that equal values do not mean certainty.
    """
    steps = after - before
    runs = np.broadcast_to(kept, steps.shape).sum(axis=-1)
    mean = (steps * kept).sum(axis=-1) / runs
    variance = ((steps - mean[..., None]) ** 2 * kept).sum(axis=-1) / (runs - 1)
    return Estimates(mean, np.sqrt(np.maximum(variance, resolution**2) / runs), runs - 1.0)


def paired_without_spikes(before: Floats, after: Floats, resolution: float) -> Estimates:
    """Run the paired t-test on logarithms, without the rounds in which either build spiked."""
    return paired(before, after, resolution, ~spikes.rounds_left_out(*spikes.in_pairs(before, after)))


def welch(before: Sequence[float], after: Sequence[float], resolution: float) -> Estimate:
    """Run Welch's t-test, for runs that do not pair up."""
    return _welch(list(map(log, before)), list(map(log, after)), resolution)


def difference(
    before: Sequence[float], after: Sequence[float], resolution: float, *, in_pairs: bool
) -> Difference:
    """Run the same tests on plain values. `resolution` is a fraction of the largest."""
    finest = resolution * max(map(abs, (*before, *after)))
    if in_pairs:
        test = paired(np.array(before), np.array(after), finest).only()
    else:
        test = _welch(before, after, finest)
    variance = _variance_of_mean(before, 0)
    together = covariance(before, after) / len(before) if in_pairs else 0
    return Difference(test.mean, test.error, test.freedom, fmean(before), variance, together - variance)


def _welch(first: Sequence[float], second: Sequence[float], resolution: float) -> Estimate:
    a, b = _variance_of_mean(first, resolution), _variance_of_mean(second, resolution)
    freedom = (a + b) ** 2 / (a**2 / (len(first) - 1) + b**2 / (len(second) - 1))
    return Estimate(fmean(second) - fmean(first), sqrt(a + b), freedom)


def _variance_of_mean(values: Sequence[float], resolution: float) -> float:
    mean = fmean(values)
    variance = fsum((value - mean) ** 2 for value in values) / (len(values) - 1)
    return max(variance, resolution**2) / len(values)


def weights(gated: Sequence[bool]) -> list[float]:
    """Weigh each test for `holm`: 1 if it can fail the gate, and UNGATED_SHARE at most for all the rest."""
    counting, others = sum(gated), len(gated) - sum(gated)
    if not (counting and others):
        return [1.0] * len(gated)
    light = min(counting * UNGATED_SHARE / (1 - UNGATED_SHARE) / others, 1.0)
    return [1.0 if each else light for each in gated]


def holm(p_values: ArrayLike, weights: ArrayLike = 1.0) -> Floats:
    """Adjust the p-values along the last axis, so that the chance of any false alarm stays at their level.

    This is Holm's weighted procedure: each test still open has its weight's share of the level.
    """
    scaled = np.divide(p_values, weights)
    order = np.argsort(scaled)
    in_order = np.take_along_axis(np.broadcast_to(weights, scaled.shape), order, axis=-1)
    still_open = np.cumsum(in_order[..., ::-1], axis=-1)[..., ::-1]
    rising = np.maximum.accumulate(np.take_along_axis(scaled, order, axis=-1) * still_open, axis=-1)
    adjusted = np.empty(scaled.shape)
    np.put_along_axis(adjusted, order, np.minimum(rising, 1), axis=-1)
    return adjusted
