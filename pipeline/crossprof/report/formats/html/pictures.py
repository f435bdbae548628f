"""Works out the pictures of one board's builds: where the time went, the frame times, and the timelines."""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from math import log

from crossprof.analysis import row_names
from crossprof.analysis.rows import BUSY, FRAME
from crossprof.analysis.samples import Sample
from crossprof.model.timeline import Bar, Timeline, Window
from crossprof.report.content import figures
from crossprof.report.formats.html.charts import Scale

MOST_BARS = 9000  # A bar takes up to 300 bytes, and a page must stay under 5 MB.
_MOST_CAUSES = 5
_BINS = 60
_LONGEST_NAME = 60


@dataclass(frozen=True)
class Share:
    """A share is one part of a build's time. Its width is a percentage of the longest build's."""

    name: str
    style: str
    ns: float
    fraction: float
    width: float


@dataclass(frozen=True)
class TimeBar:
    sample: Sample
    ns: float
    shares: Sequence[Share]


@dataclass(frozen=True)
class Histogram:
    sample: Sample
    frames: int
    heights: Sequence[float]  # in percent of the tallest bin
    median_ns: float
    p95_ns: float
    max_ns: float


@dataclass(frozen=True)
class Track:
    """A track is one build's window, in a picture whose builds share a time axis."""

    sample: Sample
    run: int
    window: Window


def time_bars(samples: Sequence[Sample]) -> list[TimeBar]:
    """Share out each build's span between the GPU's work and the main causes of its idle time."""
    parts = {sample: _parts(sample) for sample in samples if BUSY in sample.rows}
    parts = {sample: times for sample, times in parts.items() if len(times) > 1}
    idle = [(ns, name) for times in parts.values() for name, ns in times.items() if name != BUSY[1]]
    causes = list(dict.fromkeys(name for _, name in sorted(idle, reverse=True)))[:_MOST_CAUSES]
    styles = {BUSY[1]: "busy", **{name: f"idle{number}" for number, name in enumerate(causes)}}
    longest = max((sum(times.values()) for times in parts.values()), default=0) or 1
    bars = []
    for sample, times in parts.items():
        total = sum(times.values()) or 1
        shown = {name: times.get(name, 0) for name in styles}
        shown["other causes"] = sum(ns for name, ns in times.items() if name not in styles)
        shares = [
            Share(name, styles.get(name, "rest"), ns, ns / total, round(100 * ns / longest, 2))
            for name, ns in shown.items()
            if ns
        ]
        bars.append(TimeBar(sample, total, shares))
    return bars


def _parts(sample: Sample) -> dict[str, float]:
    """Return the mean busy and idle times, per frame if there are frames."""
    frames = sample.rows[FRAME].count if FRAME in sample.rows else 1
    rows = [row for row in sample.rows.values() if row.key == BUSY or row.kind == "idle"]
    return {row.name: (row.total_ns or 0) / (frames or 1) for row in rows}


def histograms(samples: Sequence[Sample]) -> tuple[Scale, list[Histogram]]:
    """Return the distribution of each build's frame times over all its runs, and the axis that they share."""
    pooled = {sample: sorted(_weighted(sample.timelines.values())) for sample in samples}
    pooled = {sample: times for sample, times in pooled.items() if len(times) > 1}
    ends = [times[end][0] for times in pooled.values() for end in (0, -1)] or [1]
    scale = Scale.around(ends)
    if max(ends) > 10 * min(ends) > 0:
        margin = (max(ends) / min(ends)) ** 0.04
        scale = Scale(min(ends) / margin, max(ends) * margin, logarithmic=True)
    found = []
    for sample, times in pooled.items():
        bins = [0.0] * _BINS
        for ns, weight in times:
            bins[min(int(scale.at(ns) * _BINS / 100), _BINS - 1)] += weight
        # A single slow frame among thousands must still show.
        heights = [round(max(100 * weight / max(bins), 6), 1) if weight else 0 for weight in bins]
        median, p95 = _quantile(times, 0.5), _quantile(times, 0.95)
        found.append(Histogram(sample, round(sum(bins)), heights, median, p95, times[-1][0]))
    return scale, found


def time_ticks(scale: Scale) -> list[float]:
    if not scale.logarithmic:
        return scale.ticks
    steps = (1, 3) if log(scale.high / scale.low, 10) < 4 else (1,)
    return [
        tick for power in range(13) for step in steps if scale.low < (tick := step * 10**power) < scale.high
    ]


def _weighted(timelines: Iterable[Timeline]) -> Iterator[tuple[int, float]]:
    """Yield each frame time that was kept, with the number of frames that it stands for."""
    for timeline in timelines:
        yield from ((ns, timeline.frames / len(timeline.frame_ns)) for ns in timeline.frame_ns)


def _quantile(times: Sequence[tuple[int, float]], fraction: float) -> int:
    left = fraction * sum(weight for _, weight in times)
    for ns, weight in times:
        left -= weight
        if left <= 0:
            return ns
    return times[-1][0]


def tracks(samples: Sequence[Sample], room: int) -> dict[str, list[Track]]:
    """Return each picture's tracks by its title, baseline first, for as many builds as `room` bars allow."""
    pictures: dict[str, list[Track]] = {}
    for sample in samples:
        own = _windows(sample)
        room -= sum(bars(track.window) for track in own.values())
        if room < 0:
            break
        for title, track in own.items():
            pictures.setdefault(title, []).append(track)
    return pictures


def _windows(sample: Sample) -> dict[str, Track]:
    """The typical frame is the median one of the median run. The slowest is the slowest of any run."""
    runs = sorted(sample.timelines.items(), key=lambda run: run[1].typical.duration_ns)
    if not runs:
        return {}
    number, middle = runs[(len(runs) - 1) // 2]
    title = "A typical frame" if middle.frames else "A typical run" if len(runs) > 1 else "The whole run"
    windows = {title: Track(sample, number, middle.typical)}
    slow = [Track(sample, number, timeline.slowest) for number, timeline in runs if timeline.slowest]
    if slow:
        windows["The slowest frame"] = max(slow, key=lambda track: track.window.duration_ns)
    return windows


def bars(window: Window) -> int:
    return sum(map(len, window.lanes.values()))


def bar_label(bar: Bar) -> str:
    name = row_names.label(("kernel", bar.name)) if bar.kind == "kernel" else bar.name
    name = name[:_LONGEST_NAME]
    return name if bar.events == 1 else f"{name} and {figures.plural(bar.events - 1, 'more short event')}"
