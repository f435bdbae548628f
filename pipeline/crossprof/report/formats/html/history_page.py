"""Draws the trends of many experiments as a page."""

from collections.abc import Iterator, Sequence
from datetime import UTC
from functools import partial
from math import isnan

from crossprof.analysis import row_names
from crossprof.analysis.trends import Track
from crossprof.model.findings import Finding
from crossprof.model.manifest import Manifest
from crossprof.report.content import history
from crossprof.report.formats.html.charts import Band, Chart, Curve, Dot, Scale
from crossprof.report.formats.html.page import MOST_ROWS, render_template


def history_page(manifests: Sequence[Manifest], tracks: Sequence[Track], findings: Sequence[Finding]) -> str:
    shown = [
        {
            "title": history.title(track),
            "remarks": list(history.remarks(track)),
            "charts": list(_trends(track)),
        }
        for track in reversed(tracks)
        if len(track.points) > 1
    ]
    return render_template(
        "history.html", tracks=shown, listing=history.listing(manifests, MOST_ROWS), findings=findings
    )


def _trends(track: Track) -> Iterator[Chart]:
    trends, points = track.trends[:MOST_ROWS], track.points
    labels = row_names.labels((trend.key for trend in trends), 44)
    tips = [f"{point.manifest.id} {(point.commit or '')[:8]}" for point in points]
    ends = tuple(f"{point.manifest.created.astimezone(UTC):%Y-%m-%d}" for point in (points[0], points[-1]))
    rebased = [
        Band(index - 0.5, index - 0.5, "rebased", "The baseline changed") for index in track.rebased[-50:]
    ]
    for trend in trends:
        dots = [
            Dot(index, value, tips[index])
            for index, value in enumerate(trend.values.tolist())
            if not isnan(value)
        ]
        bands = [
            Band(
                change.start,
                change.end,
                history.tone(trend, change),
                history.described(track, change),
            )
            for change in trend.change_points
        ]
        kind, label = trend.key[0], labels[trend.key]
        yield Chart(
            label if kind in ("total", "kernel") else f"{label} ({kind})",
            [Curve(1, dots)],
            Scale(-0.5, len(points) - 0.5),
            (ends[0], ends[1]),
            partial(history.value, track, trend),
            [*rebased, *bands],
            [band.tip for band in bands],
        )
