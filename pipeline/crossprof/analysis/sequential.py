"""Holds the statistics of `--rounds auto`: what each look at the results may spend, and what it finds.

The functions work on arrays with the rows along the last axis, so a simulation can run many trials at once.
"""

from dataclasses import dataclass

import numpy as np

from crossprof.analysis.estimate import ALPHA
from crossprof.analysis.spikes import Flags, Floats
from crossprof.analysis.statistical_test import Estimates

FIRST_LOOK = 4  # Fewer rounds say too little about the spread.

_SAME_ALPHA = 0.01  # A row has many chances to look the same, so a 95% interval is too little to stop on.
_FREEDOM_TO_GIVE_UP = 5
_DOUBT = 0.2  # A row is given up only if it stays too noisy with a spread at this quantile of the plausible.


def share(rounds: int, max_rounds: int) -> float:
    """Return the share of ALPHA for the look after this many rounds. The shares of all the looks add up to 1.

    The first looks get most, since they can save most. The last gets all that later ones would have had.
    """
    rounds = min(max(rounds, FIRST_LOOK), max_rounds)
    unspent = min(FIRST_LOOK / rounds, 1)
    return unspent if rounds == max_rounds else unspent / (rounds + 1)


@dataclass(frozen=True)
class Look:
    """A look says where each row stands. At most one of the three holds for a row."""

    changed: Flags
    same: Flags
    too_noisy: Flags

    @property
    def open(self) -> Flags:
        """Mark the rows that are worth another round."""
        return ~(self.changed | self.same | self.too_noisy)


def look(
    estimates: Estimates,
    p_adjusted: Floats,
    *,
    limit: Floats | float,
    tests: Floats | float,
    rounds: int,
    max_rounds: int,
) -> Look:
    """Tell which rows are settled, and which would not be by `max_rounds`.

    `p_adjusted` allows for the rows and the looks, and `tests` for the rows alone. `limit` is the threshold
    on the scale of the estimates.
    """
    size = abs(estimates.mean)
    changed = (p_adjusted < ALPHA) & (size > limit)
    same = size + estimates.margin(_SAME_ALPHA) <= limit

    last = _at_best(estimates, rounds, max_rounds)
    may_be_same = last.margin(_SAME_ALPHA) <= limit
    may_change = (last.p * tests / share(max_rounds, max_rounds) < ALPHA) & (size > limit)
    hopeless = ~(may_be_same | may_change) & (estimates.freedom >= _FREEDOM_TO_GIVE_UP)
    return Look(changed, same, hopeless & ~(changed | same))


def _at_best(estimates: Estimates, rounds: int, max_rounds: int) -> Estimates:
    """Return the estimates as they would be at `max_rounds`, if the spread so far was unluckily wide."""
    from scipy.special import chdtri

    freedoms, places = np.unique(estimates.freedom, return_inverse=True)
    luck = np.sqrt(freedoms / chdtri(freedoms, _DOUBT))[places].reshape(estimates.freedom.shape)
    error = estimates.error * luck * np.sqrt(rounds / max_rounds)
    return Estimates(estimates.mean, error, estimates.freedom + (max_rounds - rounds))
