"""Words what is particular to TensorRT's layers, in a summary and in a comparison."""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterator
from typing import TYPE_CHECKING, Any

from crossprof.analysis import row_names
from crossprof.analysis.rows import FRAME, Row
from crossprof.analysis.samples import Sample
from crossprof.model.layers import TRTEXEC
from crossprof.report.content import figures

if TYPE_CHECKING:
    from crossprof.analysis.comparison import Comparison

_TACTIC_WIDTH = 70


def summary_remarks(sample: Sample) -> Iterator[str]:
    """Say what trtexec's frame time is, and how the layers' time divides between the DLA and the GPU."""
    yield from _frame_time(sample)
    timed = [row for row in sample.layers if row.total_ns]
    if dla_ns := sum(row.total_ns or 0 for row in timed if row.layer and row.layer.device == "DLA"):
        dla, gpu = (figures.percent(ns / sample.layer_ns) for ns in (dla_ns, sample.layer_ns - dla_ns))
        yield f"Of the layers' time, {dla} is on the DLA, with its copies and waits, and {gpu} on the GPU."


def comparison_remarks(comparison: Comparison) -> Iterator[str]:
    """Say how many layers could be paired, unless all could."""
    layers = [change for change in comparison.changes if change.key[0] == "layer"]
    sides = Counter((bool(change.before), bool(change.after)) for change in layers)
    pairs, removed, added = sides[True, True], sides[True, False], sides[False, True]
    if removed or added:
        yield (
            f"Of the engines' {pairs + removed} and {pairs + added} layers, {pairs or 'none'} pair by name "
            "or by ONNX nodes. The rest are listed as removed or added, and the total holds them all."
        )


def details(row: Row) -> list[str]:
    """Return the notes on one line of a summary."""
    if not row.layer:
        return []
    tactic = row.layer.tactic and row_names.cut_middle(row.layer.tactic, _TACTIC_WIDTH)
    words = ("DLA" if row.layer.device == "DLA" else None, row.layer.precision, tactic)
    return [word for word in words if word]


def differences(before: Row, after: Row) -> Iterator[str]:
    """Return the notes on one line of a comparison."""
    if before.name != after.name:
        yield f"was {row_names.label(before.key)}"
    old, new = before.layer, after.layer
    if not (old and new):
        return
    for was, now in ((old.device, new.device), (old.precision, new.precision)):
        if was and now and was != now:
            yield f"{was} -> {now}"
    if old.tactic and new.tactic and old.tactic != new.tactic:
        yield "another tactic"


def fields(row: Row) -> dict[str, Any]:
    """Return what JSON and CSV add to a layer's record."""
    names = ("device", "reformat", "precision", "tactic")
    return {name: getattr(row.layer, name) for name in names} if row.layer else {}


def _frame_time(sample: Sample) -> Iterator[str]:
    if sample.profiler == TRTEXEC and FRAME in sample.rows:
        time = "the sum of its layers" if sample.form.summed else "trtexec's GPU Compute Time"
        yield f"A frame is one inference, and its time is {time}."
        if sample.layers and not sample.form.summed:
            yield "Timing each layer slows an engine, so the layers may add up to more than that."
