"""This reader loads the file of `trtexec --exportTimes`, which has a record for each inference."""

import re
from typing import Any

import polars as pl

from crossprof.model.findings import Finding
from crossprof.model.layers import TRTEXEC
from crossprof.model.table import FRAME_TIME
from crossprof.profilers.contents import Timings
from crossprof.profilers.parsing.input_file import Format, InputFile
from crossprof.profilers.reading import Request
from crossprof.profilers.tensorrt.exports import NS_PER_MS, nanoseconds, parsed, starts_with
from crossprof.profilers.tensorrt.metrics import LATENCY, THROUGHPUT

_WARM_UP_MS = 200  # This is trtexec's default. The file does not say what was used.
_TIMESTAMP = re.compile(r"(start|end)(Enq|In|H2d|Compute|Out|D2h)Ms")
_FIRST_KEY = r'\[ \{ "(?i:(start|end)?(Enq|In|H2d|Compute|Out|D2h|ToEnd)|latency)Ms" :'


def _load(file: InputFile, _: Request) -> Timings:
    with parsed(file, "--exportTimes") as records:
        inferences = pl.DataFrame(map(_inference, records)).cast(pl.Float64)
    inferences, findings = _without_warm_up(inferences)
    compute = inferences["compute"]
    frames = {
        "kind": "total",
        "name": FRAME_TIME,
        "count": len(compute),
        "total_ns": compute.sum(),
        "median_ns": compute.median(),
        "p95_ns": compute.quantile(0.95, "linear"),
        "min_ns": compute.min(),
        "max_ns": compute.max(),
    }
    rows = [frames, LATENCY.row(inferences.select(pl.col("latency").median()).item() / NS_PER_MS)]
    if elapsed_ns := inferences.select(pl.col("last").max() - pl.col("first").min()).item():
        rows.append(THROUGHPUT.row(inferences.height / elapsed_ns * 1e9))
    return Timings(rows, profiler=TRTEXEC, findings=findings, holds=frozenset({"total", "metric"}))


def _inference(record: Any) -> dict[str, float]:
    """Read one record. TensorRT 7 mixes up its timestamps, so the earliest and the latest are used."""
    moments = [nanoseconds(value) for key, value in record.items() if _TIMESTAMP.fullmatch(key)]
    return {
        "start": nanoseconds(record["startComputeMs"]),
        "compute": nanoseconds(record["computeMs"]),
        "latency": nanoseconds(record["latencyMs"]),
        "first": min(moments),
        "last": max(moments),
    }


def _without_warm_up(inferences: pl.DataFrame) -> tuple[pl.DataFrame, tuple[Finding, ...]]:
    """Drop the warm-up, which TensorRT exports up to 8.4. A run that lies mostly within it had none."""
    timed = inferences.filter(pl.col("start") >= _WARM_UP_MS * NS_PER_MS)
    dropped = inferences.height - timed.height
    if not 0 < dropped < timed.height:
        return inferences, ()
    message = (
        f"Of {inferences.height} inferences, the {dropped} that began in the first {_WARM_UP_MS} ms are "
        "left out as trtexec's default warm-up."
    )
    fix = "If you ran it with another --warmUp, read its log instead."
    return timed, (Finding("warm-up-left-out", "note", message, fix, "read"),)


TIMES = Format(TRTEXEC, lambda file: starts_with(file, _FIRST_KEY), _load)
