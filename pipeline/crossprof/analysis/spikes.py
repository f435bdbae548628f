"""Finds spikes, which are runs far above their own build's others. docs/comparing.md has the rule.

The functions take logarithms, with the runs along the last axis. No step depends on which build is the
baseline, so leaving spikes out favours neither.
"""

from math import log1p

import numpy as np
from numpy.typing import NDArray

Floats = NDArray[np.float64]
Flags = NDArray[np.bool_]

_FEWEST_RUNS = 5
_MAD_TO_SIGMA = 1.4826
_SIGMAS = 6  # This is far out, because a few runs give only a rough idea of the spread.
_LEAST = log1p(0.10)


def distances(values: Floats) -> Floats:
    """Return how far each value is from the median, or 0 for one that is within the usual spread."""
    if values.shape[-1] < _FEWEST_RUNS:
        return np.zeros_like(values)
    offsets = values - _median(values)
    limit = np.maximum(_SIGMAS * _MAD_TO_SIGMA * _median(abs(offsets)), _LEAST)
    return np.where(abs(offsets) > limit, offsets, 0)


def alone(values: Floats) -> Flags:
    """Mark the spikes of a build whose runs do not pair up with another's."""
    return distances(values) > 0


def in_pairs(before: Floats, after: Floats) -> tuple[Flags, Flags]:
    """Mark the spikes of two builds that took turns.

    The spread is that of the rounds' ratios, so the board's drift neither hides a spike nor looks like one.
    """
    steps = distances(after - before)
    high_before, high_after = (side - _median(side) > _LEAST for side in (before, after))
    return (steps < 0) & high_before, (steps > 0) & high_after


def left_out(spikes: Flags) -> Flags:
    """Return the spikes that the test leaves out. Over a third of the runs is how the build behaves."""
    is_rare: Flags = 3 * spikes.sum(axis=-1, keepdims=True) <= spikes.shape[-1]
    return spikes & is_rare


def rounds_left_out(before: Flags, after: Flags) -> Flags:
    """Return the rounds that a paired test leaves out, given each build's spikes."""
    return left_out(before) | left_out(after)


def _median(values: Floats) -> Floats:
    """Return what `np.median` does with `keepdims`, in a fraction of its time for short rows."""
    ordered, count = np.sort(values), values.shape[-1]
    return (ordered[..., [(count - 1) // 2]] + ordered[..., [count // 2]]) / 2
