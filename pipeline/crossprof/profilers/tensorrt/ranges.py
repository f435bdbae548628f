"""These functions time TensorRT's layers in a trace, by the GPU work that each one's range launched."""

from collections.abc import Iterator

import polars as pl

from crossprof.model.findings import Finding
from crossprof.model.table import run_table
from crossprof.profilers.aggregate.launches import END, START, with_gpu_time
from crossprof.profilers.contents import Trace
from crossprof.profilers.tensorrt.layers import Step, layer_rows

_DOMAIN = "TensorRT:"
_NAME, _GPU = pl.col("name").cast(pl.String), pl.col("gpu_ns")
_CONTEXT = f"{_DOMAIN}ExecutionContext::"
_INFERENCES = (f"{_CONTEXT}enqueue", f"{_CONTEXT}execute")


def traced_layers(trace: Trace) -> tuple[pl.DataFrame, tuple[Finding, ...]]:
    """Return the rows of kind `layer` of a linked trace, and notes on the layers that it cannot time."""
    ranges = trace.events.get("nvtx")
    if ranges is None:
        return run_table([]), ()
    if "label" in ranges.columns:  # Folding renamed some ranges, and their own names are wanted.
        ranges = ranges.with_columns(name="label")
    names = [name for name in ranges["name"].unique() if name.startswith(_DOMAIN)]
    if not any(name.startswith(_INFERENCES) for name in names):
        return run_table([]), ()
    ranges = ranges.filter(pl.col("name").is_in(names)).drop_nulls("duration")
    rows = layer_rows(_steps(with_gpu_time(ranges, trace)), {})
    on_dla = [row for row in rows if row["layer"]["device"] == "DLA"]
    for row in on_dla:  # What was launched is only the copies to and from the DLA.
        row.update(dict.fromkeys(("total_ns", "median_ns", "p95_ns", "min_ns", "max_ns")))
    return run_table(rows), tuple(_blind_spots(trace, dla=bool(on_dla)))


def _steps(ranges: pl.DataFrame) -> list[Step]:
    """Time the outermost ranges inside each inference. TensorRT also marks what it tries as it builds.

    An inference that launched nothing was being recorded into a CUDA graph, and did not run.
    """
    is_inference = _NAME.str.contains_any(list(_INFERENCES))
    is_nested = (END.cum_max().shift().over("thread") > START).fill_null(False)
    inferences = ranges.filter(is_inference, _GPU > 0).select("thread", opened=START, closed=END)
    layers = (
        ranges.filter(~_NAME.str.starts_with(_CONTEXT))
        .sort("start", "duration", descending=[False, True])
        .join_asof(
            inferences.sort("opened"), left_on="start", right_on="opened", by="thread", check_sortedness=False
        )
        .filter(pl.col("closed") >= END)
        .remove(is_nested)
        .group_by(_NAME.str.strip_prefix(_DOMAIN), maintain_order=True)
        .agg(
            count=pl.len(),
            total_ns=_GPU.sum(),
            median_ns=_GPU.median(),
            p95_ns=_GPU.quantile(0.95, "linear"),
            min_ns=_GPU.min(),
            max_ns=_GPU.max(),
        )
    )
    return [Step(**layer) for layer in layers.iter_rows(named=True)]


def _blind_spots(trace: Trace, *, dla: bool) -> Iterator[Finding]:
    calls = trace.events.get("api")
    launched = calls is not None and any("GraphLaunch" in name for name in calls["name"].unique())
    if launched or "graph" in trace.events:
        yield Finding(
            "graph-hides-layers",
            "note",
            "A CUDA graph has no layer ranges, so the inferences that ran in one are in no layer's row.",
            "Capture once without the graph: leave out trtexec's --useCudaGraph, or call enqueue directly. "
            "`trtexec --dumpProfile --separateProfileRun` times the layers too.",
        )
    if dla:
        message = "A trace of CUDA does not show how long the DLA works, so its layers have no time."
        yield Finding("dla-not-traced", "note", message, "Read the file of `trtexec --exportProfile`.")
