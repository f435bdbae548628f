"""Finds lasting steps and slow drift in a series of logarithms.

Binary segmentation cuts the series into levels. A sharp edge between two levels is a step, and gentle
edges that lead the same way add up to a drift.
"""

from collections.abc import Iterator
from dataclasses import dataclass
from itertools import groupby, pairwise
from math import exp, log, log1p, sqrt
from typing import Literal

import numpy as np
from numpy.typing import NDArray

Series = NDArray[np.float64]
LASTING = 3  # A level that is held for fewer points is a blip.
_NEAR = 8  # This many points on each side decide whether an edge is sharp.
_QUIETEST = 0.001
_MEDIAN_STEP_TO_SIGMA = 1.4826 / sqrt(2)


@dataclass(frozen=True)
class ChangePoint:
    kind: Literal["step", "drift"]
    start: int  # This is the last point before the change.
    end: int  # This is the first point after the change.
    ratio: float


@dataclass(frozen=True)
class _Edge:
    before: range
    after: range
    rise: float
    sharp: bool


def find_change_points(logs: Series, threshold: float) -> list[ChangePoint]:
    """Return the steps and drifts that are larger than the fraction `threshold`, in order."""
    if len(logs) < 2 * LASTING:
        return []
    noise = max(_median(np.abs(np.diff(logs))) * _MEDIAN_STEP_TO_SIGMA, _QUIETEST)
    # A short series gives a poor idea of its own noise, so it has to show more.
    penalty = noise**2 * (3 * log(len(logs)) + 240 / len(logs))
    levels = [level for level in _levels(logs, range(len(logs)), penalty) if len(level) >= LASTING]
    limit = log1p(threshold)
    edges = [_edge(logs, before, after, limit, noise) for before, after in pairwise(levels)]
    found = []
    for (sharp, _), group in groupby(edges, key=lambda edge: (edge.sharp, edge.rise > 0)):
        stairs = list(group)
        if sharp:
            found += [ChangePoint("step", edge.before[-1], edge.after[0], exp(edge.rise)) for edge in stairs]
            continue
        rise = sum(edge.rise for edge in stairs)
        if abs(rise) > limit:
            # A slope reaches about one stair beyond its outer edges.
            first, last = stairs[0], stairs[-1]
            start, end = first.before[-len(first.after) :][0], last.after[: len(last.before)][-1]
            found.append(ChangePoint("drift", start, end, exp(rise)))
    return found


def _levels(logs: Series, whole: range, penalty: float) -> Iterator[range]:
    """Split the series where that explains the most, for as long as it explains more than noise would."""
    pending = [whole]
    while pending:
        span = pending.pop()
        part, left = logs[span.start : span.stop], np.arange(1, len(span))
        gains = np.cumsum(part - part.mean())[:-1] ** 2 * len(span) / (left * left[::-1])
        if len(span) > 1 and gains.max() > penalty:
            cut = int(gains.argmax()) + 1
            pending += [span[cut:], span[:cut]]
        else:
            yield span


def _edge(logs: Series, before: range, after: range, limit: float, noise: float) -> _Edge:
    """Measure the edge between two levels. It is sharp if a step fits nearby points as well as a slope."""
    old, new = logs[before.start : before.stop], logs[after.start : after.stop]
    rise = _median(new) - _median(old)
    near_old, near_new = old[-_NEAR:], new[:_NEAR]
    jump = _median(near_new) - _median(near_old)
    if min(abs(rise), abs(jump)) <= limit or abs(jump) < abs(rise) / 2:
        return _Edge(before, after, rise, sharp=False)
    near, places = np.concatenate([near_old, near_new]), np.array([*before[-_NEAR:], *after[:_NEAR]])
    as_slope = np.var(near) * (1 - np.corrcoef(places, near)[0, 1] ** 2) * len(near)
    as_step = np.var(near_old) * len(near_old) + np.var(near_new) * len(near_new)
    return _Edge(before, after, rise, sharp=bool(as_step < as_slope + noise**2))


def _median(values: Series) -> float:
    ordered = np.sort(values)  # Sorting is several times as fast as np.median on series this short.
    return float(ordered[len(ordered) // 2] + ordered[(len(ordered) - 1) // 2]) / 2
