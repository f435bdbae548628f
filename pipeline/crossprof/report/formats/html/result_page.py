"""Draws a result as a page: its comparisons, each run in order, and its provenance."""

from collections.abc import Callable, Iterator, Sequence
from datetime import UTC
from typing import Any

from crossprof.analysis import row_names
from crossprof.analysis.comparison import Comparison
from crossprof.analysis.result import Result
from crossprof.analysis.rows import BUSY, FRAME, WALL
from crossprof.analysis.samples import Sample
from crossprof.report.console.findings import without_repeated_fixes
from crossprof.report.content import advice, comparison, figures, outline, summary
from crossprof.report.content.sections import Section
from crossprof.report.formats.html import pictures
from crossprof.report.formats.html.charts import Chart, Curve, Dot, Scale
from crossprof.report.formats.html.page import MOST_ROWS, render_template
from crossprof.report.formats.html.provenance import provenance

_COLOURS = 8
_MOST_ADVICE = 10
_CONDITIONS = {
    "gpu_mhz": ("GPU clock", "MHz"),
    "cpu_mhz": ("CPU clock", "MHz"),
    "emc_mhz": ("Memory clock", "MHz"),
    "temperature_c": ("Temperature", "°C"),
    "power_w": ("Power", "W"),
}


def result_page(result: Result) -> str:
    labels = dict.fromkeys(sample.label for sample in result.samples)
    colours = {label: index % _COLOURS for index, label in enumerate(labels)}
    boards = dict.fromkeys(sample.board for sample in result.samples)
    courses = {board: _course([s for s in result.samples if s.board == board], colours) for board in boards}
    return render_template(
        "result.html",
        headline=_headline(result),
        result=result,
        findings=without_repeated_fixes(result.findings),
        colours=colours,
        overview=[*outline.overview(result), *outline.failures(result)],
        gate=next(outline.gate(result), None),
        comparisons=list(map(_comparison, result.comparisons)),
        advice=_advice(result),
        title_of=summary.title,
        pictures=list(_pictures(result)),
        bar_label=pictures.bar_label,
        courses={board: charts for board, charts in courses.items() if charts},
        summaries=list(outline.summaries(result, result.samples, limit=MOST_ROWS)),
        provenance={manifest.id: list(provenance(manifest)) for manifest in result.manifests},
    )


def _headline(result: Result) -> str:
    if not result.samples:
        return "Nothing was measured"
    if len(result.comparisons) == 1:
        return comparison.section(result.comparisons[0]).headline
    if len(result.samples) == 1:
        return summary.title(result.samples[0])
    builds = figures.plural(len({sample.label for sample in result.samples}), "build")
    boards = dict.fromkeys(sample.board for sample in result.samples if sample.board)
    return f"{builds} on {', '.join(boards)}" if boards else builds


def _comparison(compared: Comparison) -> dict[str, Any]:
    """Return what the template needs to draw one comparison."""
    section = comparison.section(compared, first=MOST_ROWS)
    (table,) = section.tables
    changes = compared.distinct[:MOST_ROWS]
    folded = [not comparison.stands_out(change) and (change.minor or len(changes) > 12) for change in changes]
    telling = [change for change, hidden in zip(changes, folded, strict=True) if not hidden]
    ends = [end for change in telling for end in change.interval or ()]
    ratios = [change.ratio for change in telling if change.ratio]
    # An interval from very few runs can be so wide that it would squeeze the rest into a point.
    low, high = min(ratios, default=1) / 2, max(ratios, default=1) * 2
    return {
        "compared": compared,
        "section": section,
        "table": table,
        "tiles": [
            (each, row_names.label(each.key), comparison.phrase(each))
            for each in comparison.leading(compared)
        ],
        "rows": list(zip(changes, table.lines, table.labels(64), folded, strict=False)),
        "folded": sum(folded),
        "left_out": len(compared.distinct) - len(changes),
        "scale": Scale.of_ratios([*ratios, *(end for end in ends if low < end < high)]),
    }


def _advice(result: Result) -> dict[Sample, Section]:
    """Return the advice on each build but the baselines, which nobody is about to change."""
    baselines = {each.baseline for each in result.comparisons}
    samples = [sample for sample in result.samples if sample not in baselines]
    return {sample: found for sample in samples if (found := advice.section(sample, limit=_MOST_ADVICE))}


def _pictures(result: Result) -> Iterator[dict[str, Any]]:
    """Yield what the template needs to draw each board's builds side by side."""
    room = pictures.MOST_BARS
    for board in dict.fromkeys(sample.board for sample in result.samples):
        samples = [sample for sample in result.samples if sample.board == board and sample.usable]
        scale, histograms = pictures.histograms(samples)
        time_bars, tracks = pictures.time_bars(samples), pictures.tracks(samples, room)
        drawn = [track for picture in tracks.values() for track in picture]
        room -= sum(pictures.bars(track.window) for track in drawn)
        left_out = {sample for sample in samples if sample.timelines} - {track.sample for track in drawn}
        if time_bars or histograms or tracks or left_out:
            yield {
                "board": board,
                "framed": any(FRAME in sample.rows for sample in samples),
                "time_bars": time_bars,
                "scale": scale,
                "ticks": pictures.time_ticks(scale),
                "histograms": histograms,
                "tracks": tracks,
                "left_out": len(left_out),
            }


def _course(samples: Sequence[Sample], colours: dict[str, int]) -> list[Chart]:
    """Chart one board's runs in the order that they ran, with the dropped ones hollow."""
    runs = [
        (sample, round, run)
        for sample in samples
        for round in (sample.manifest.rounds if sample.manifest else ())
        for run in round.runs
        if (round.board, run.build) == (sample.board, sample.build)
    ]
    runs.sort(key=lambda entry: entry[2].started.timestamp())
    if len(runs) < 2:
        return []
    first, last = (f"{runs[index][2].started.astimezone(UTC):%H:%M:%S} UTC" for index in (0, -1))

    def chart(title: str, show: Callable[[float], str], values: Sequence[float | None]) -> Chart:
        dots: dict[Sample, list[Dot]] = {}
        for place, ((sample, round, _), value) in enumerate(zip(runs, values, strict=True)):
            if value is not None:
                why = f" (dropped: {round.dropped})" if round.dropped else ""
                tip = f"{sample.label}, round {round.number}{why}"
                dots.setdefault(sample, []).append(Dot(place, value, tip, hollow=bool(round.dropped)))
        curves = [Curve(colours[sample.label], each) for sample, each in dots.items()]
        return Chart(title, curves, Scale(-0.5, len(runs) - 0.5), (first, last), show)

    framed = any(FRAME in sample.rows for sample in samples)
    charts = []
    for key in (FRAME, BUSY, WALL):
        times = {s: s.rows[key].values(s.rows.get(FRAME)) for s in samples if key in s.rows}
        title = f"{key[1]} per frame" if framed and key != FRAME else key[1]
        charts.append(chart(title, figures.duration, [times.get(s, {}).get(r.number) for s, r, _ in runs]))
    for field, (title, unit) in _CONDITIONS.items():
        readings = [getattr(run.conditions, field) for _, _, run in runs]
        charts.append(chart(title, f"{{:.4g}} {unit}".format, readings))
    return [each for each in charts if each.curves]
