"""Is one set of times different from another? A run is the unit, and the tests are on logarithms."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from math import exp, fsum, log, log1p, sqrt
from statistics import fmean, median
from typing import Literal

Verdict = Literal["slower", "faster", "same", "inconclusive", "added", "removed"]
ALPHA = 0.05

_MAD_TO_SIGMA = 1.4826
_OUTLIER_SIGMAS = 6  # far out, because ten runs give only a rough idea of the spread
_OUTLIER_CHANGE = 0.10


@dataclass(frozen=True)
class Estimate:
    """A log ratio, with its standard error and degrees of freedom."""

    mean: float
    error: float
    freedom: float

    @property
    def p(self) -> float:
        from scipy.special import stdtr  # late, since single runs need no test

        return float(2 * stdtr(self.freedom, -abs(self.mean) / self.error))

    def margin(self, alpha: float) -> float:
        from scipy.special import stdtrit

        return float(-stdtrit(self.freedom, alpha / 2) * self.error)

    @property
    def interval(self) -> tuple[float, float]:
        margin = min(self.margin(ALPHA), 100)  # two wild runs would overflow
        return exp(self.mean - margin), exp(self.mean + margin)

    def verdict(self, p_adjusted: float, threshold: float) -> Verdict:
        """The threshold works both ways alike, so swapping the builds mirrors the verdict."""
        limit = log1p(threshold)
        if p_adjusted < ALPHA and abs(self.mean) > limit:
            return "slower" if self.mean > 0 else "faster"
        return "same" if abs(self.mean) + self.margin(ALPHA) <= limit else "inconclusive"

    def detectable(self, tests: int, threshold: float) -> float:
        """The smallest lone change, as a fraction, that would have been given a verdict."""
        return max(exp(min(self.margin(ALPHA / tests), 100)) - 1, threshold)


def paired(before: Sequence[float], after: Sequence[float], resolution: float) -> Estimate:
    """No spread is taken to be below `resolution`, so that equal values do not mean certainty."""
    ratios = [log(b / a) for a, b in zip(before, after, strict=True)]
    return Estimate(fmean(ratios), sqrt(_variance_of_mean(ratios, resolution)), len(ratios) - 1)


def welch(before: Sequence[float], after: Sequence[float], resolution: float) -> Estimate:
    first, second = list(map(log, before)), list(map(log, after))
    a, b = _variance_of_mean(first, resolution), _variance_of_mean(second, resolution)
    freedom = (a + b) ** 2 / (a**2 / (len(first) - 1) + b**2 / (len(second) - 1))
    return Estimate(fmean(second) - fmean(first), sqrt(a + b), freedom)


def _variance_of_mean(values: Sequence[float], resolution: float) -> float:
    mean = fmean(values)
    variance = fsum((value - mean) ** 2 for value in values) / (len(values) - 1)
    return max(variance, resolution**2) / len(values)


def holm(p_values: Sequence[float]) -> list[float]:
    """Adjust p-values so that the chance of any false alarm among them stays at the chosen level."""
    adjusted, highest = list(p_values), 0.0
    for rank, index in enumerate(sorted(range(len(p_values)), key=p_values.__getitem__)):
        adjusted[index] = highest = max(highest, min(1.0, p_values[index] * (len(p_values) - rank)))
    return adjusted


def outliers(values: Mapping[int, float]) -> dict[int, float]:
    """The rounds that lie far from the rest, each with its ratio to the median."""
    if len(values) < 5:
        return {}
    middle = median(values.values())
    distances = {round: abs(log(value / middle)) for round, value in values.items()}
    limit = max(_OUTLIER_SIGMAS * _MAD_TO_SIGMA * median(distances.values()), log1p(_OUTLIER_CHANGE))
    return {round: values[round] / middle for round, distance in distances.items() if distance > limit}
