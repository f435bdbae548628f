"""Works out the geometry of the plots. Positions are percentages, and the templates draw them."""

from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from math import ceil, exp, floor, log, log10

_FAR_TICKS = (1, 2, 1 / 2, 10, 1 / 10, 100, 1 / 100, 5, 1 / 5, 3, 1 / 3)
_RATIO_TICKS = (*_FAR_TICKS, 1.5, 0.7, 1.2, 0.8, 1.1, 0.9, 1.05, 0.95)  # Earlier ones are preferred.
_TICK_ROOM = 13  # Ticks are at least this many percent apart.


@dataclass(frozen=True)
class Scale:
    low: float
    high: float
    logarithmic: bool = False

    @classmethod
    def around(cls, values: Iterable[float], *, least: float = 0.1) -> "Scale":
        """Make a scale that holds the values.

        It spans at least the fraction `least` of its middle, so that noise does not look like an event.
        """
        every = list(values) or [1]
        middle = (max(every) + min(every)) / 2
        half = max((max(every) - min(every)) * 0.58, abs(middle) * least / 2) or 1
        return cls(max(middle - half, min(*every, 0)), middle + half)

    @classmethod
    def of_ratios(cls, ratios: Iterable[float]) -> "Scale":
        logs = [max(min(log(ratio), 7), -7) for ratio in (*ratios, 1.08, 1 / 1.08)]
        margin = (max(logs) - min(logs)) * 0.06
        return cls(exp(min(logs) - margin), exp(max(logs) + margin), logarithmic=True)

    def at(self, value: float) -> float:
        if self.logarithmic:
            fraction = log(max(value / self.low, 1)) / log(self.high / self.low)
        else:
            fraction = (value - self.low) / (self.high - self.low)
        return round(100 * max(min(fraction, 1), 0), 2)

    @property
    def ticks(self) -> list[float]:
        if not self.logarithmic:
            rough = (self.high - self.low) / 4.5
            steps = [size * 10 ** floor(log10(rough)) for size in (1, 2, 5, 10)]
            step = min(each for each in steps if each >= rough)
            return [step * n for n in range(ceil(self.low / step), floor(self.high / step) + 1)]
        ticks: list[float] = []
        for tick in _RATIO_TICKS:
            if 3 < self.at(tick) < 97 and all(
                abs(self.at(tick) - self.at(other)) > _TICK_ROOM for other in ticks
            ):
                ticks.append(tick)
        return ticks


@dataclass(frozen=True)
class Dot:
    x: float
    y: float
    tip: str = ""
    hollow: bool = False


@dataclass(frozen=True)
class Curve:
    colour: int
    dots: Sequence[Dot]


@dataclass(frozen=True)
class Band:
    """A band is a stretch of the x axis, or a line across it if it has no length."""

    start: float
    end: float
    style: str
    tip: str


@dataclass(frozen=True)
class Chart:
    title: str
    curves: Sequence[Curve]
    x: Scale
    ends: tuple[str, str]  # These label the x axis.
    show: Callable[[float], str]  # This labels the y axis.
    bands: Sequence[Band] = ()
    notes: Sequence[str] = ()

    @property
    def y(self) -> Scale:
        return Scale.around(dot.y for curve in self.curves for dot in curve.dots)

    def path(self, curve: Curve) -> str:
        y = self.y
        return " ".join(f"{self.x.at(dot.x)},{100 - y.at(dot.y):.1f}" for dot in curve.dots)
