"""Turns stored experiments and their trends into records, for JSON and CSV."""

from collections.abc import Iterator, Sequence

import polars as pl

from crossprof.analysis.change_points import ChangePoint
from crossprof.analysis.trends import Point, Track, Trend
from crossprof.model.manifest import Manifest
from crossprof.report.content.records import Record


def experiments(manifests: Sequence[Manifest]) -> list[Record]:
    return [
        {
            "id": manifest.id,
            "created": manifest.created.isoformat(),
            "command": manifest.command,
            "label": manifest.label,
            "confirms": manifest.confirms,
            "finished": manifest.finished,
            "results": [
                {"board": c.board, "build": c.build, "status": c.status, "commit": c.built and c.built.commit}
                for c in manifest.cells
            ],
        }
        for manifest in manifests
    ]


def tracks(found: Sequence[Track]) -> list[Record]:
    return [
        {
            **_track_fields(track),
            "experiments": [point.manifest.id for point in track.points],
            "commits": [point.commit for point in track.points],
            "baseline_changes": [
                {"experiment": track.points[index].manifest.id, "commit": track.points[index].baseline_commit}
                for index in track.rebased
            ],
            "rows": [
                {
                    "kind": trend.key[0],
                    "name": trend.key[1],
                    "unit": _unit(track, trend),
                    "better": trend.better or "lower",
                    "values": _numbers(track, trend),
                    "shifts": [_change_record(track, change) for change in trend.change_points],
                }
                for trend in track.trends
            ],
        }
        for track in found
    ]


def points(found: Sequence[Track]) -> Iterator[Record]:
    """Yield a record for each row in each experiment."""
    for track in found:
        fields = [{**_track_fields(track), **_point_fields(point)} for point in track.points]
        for trend in track.trends:
            (kind, name), marks = trend.key, {change.end: change.kind for change in trend.change_points}
            for index, number in enumerate(_numbers(track, trend)):
                yield {
                    **fields[index],
                    "kind": kind,
                    "name": name,
                    "unit": _unit(track, trend),
                    "value": number,
                    "shift": marks.get(index),
                }


def _unit(track: Track, trend: Trend) -> str:
    if track.relative:
        return "ratio"
    return "ns" if trend.unit is None else trend.unit


def _numbers(track: Track, trend: Trend) -> list[float | None]:
    if trend.unit is not None and not track.relative:
        return pl.Series(trend.values, nan_to_null=True).round_sig_figs(9).to_list()
    return pl.Series(trend.values.round(5 if track.relative else 1), nan_to_null=True).to_list()


def _track_fields(track: Track) -> Record:
    cell = track.newest.cell
    return {"board": cell.board, "build": cell.build, "unit": "ratio" if track.relative else "ns"}


def _point_fields(point: Point) -> Record:
    return {"experiment": point.manifest.id, "commit": point.commit, "baseline_commit": point.baseline_commit}


def _change_record(track: Track, change: ChangePoint) -> Record:
    first, last = track.points[change.start], track.points[change.end]
    return {
        "kind": change.kind,
        "ratio": change.ratio,
        "from_experiment": first.manifest.id,
        "to_experiment": last.manifest.id,
        "from_commit": first.commit,
        "to_commit": last.commit,
    }
