"""Tests whether one set of times differs from another. Each run gives one time.

The tests are on logarithms, or on the times themselves where some are 0.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from math import fsum, log, sqrt
from statistics import covariance, fmean

import numpy as np
from numpy.typing import ArrayLike

from crossprof.analysis import spikes
from crossprof.analysis.estimate import Difference, Estimate
from crossprof.analysis.spikes import Flags, Floats

UNGATED_SHARE = 0.1  # The rows that cannot fail the gate get no more than this share of ALPHA.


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
