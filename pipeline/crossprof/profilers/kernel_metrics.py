"""The metrics of kernels: the few that go by one name whatever measured them, and what they say."""

from collections import defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from statistics import fmean
from typing import Any

import polars as pl

from crossprof.profilers.aggregate.summary_rows import summarised
from crossprof.profilers.reading import Request
from crossprof.table import RUN_SCHEMA

# Percentages of the GPU's peak. They come first in a row's metrics; null means unavailable.
HEADLINE = ("compute_throughput", "memory_throughput", "dram_throughput", "occupancy")

Metrics = dict[str, tuple[float | None, str]]

# The thresholds of Nsight Compute's own "speed of light" rule.
_BUSY = 60
_CLEAR_LEAD = 10
_WAVES = ("launch__waves_per_multiprocessor", "Waves Per SM")


@dataclass(frozen=True)
class KernelSample:
    """One launch of a kernel, or the mean of several."""

    row: Mapping[str, Any]  # its name and count, and whatever else the source gives of a run's columns
    metrics: Metrics
    headline: Sequence[float | None]  # in the order of HEADLINE


def with_metrics(samples: Sequence[KernelSample], request: Request) -> pl.DataFrame:
    """A row for each kernel, with the mean of each metric over its launches."""
    by_name = defaultdict(list)
    for sample in samples:
        by_name[sample.row["name"]].append(sample)
    headlines = any(value is not None for sample in samples for value in sample.headline)
    metrics = pl.DataFrame(
        [
            {"kind": "kernel", "name": name, "metrics": _means(group, headlines)}
            for name, group in by_name.items()
        ],
        schema={column: RUN_SCHEMA[column] for column in ("kind", "name", "metrics")},
    )
    # A few chosen launches have no frames.
    rows = summarised(({"kind": "kernel", **sample.row} for sample in samples), Request(request.kinds))
    return rows.drop("metrics").join(metrics, on=["kind", "name"], how="left")


def _means(samples: Sequence[KernelSample], headlines: bool) -> list[dict[str, Any]]:
    measured: dict[str, list[tuple[float, int]]] = {}
    units = {}
    for sample in samples:
        first = {
            name: (value, "%") for name, value in zip(HEADLINE, sample.headline, strict=True) if headlines
        }
        for name, (value, unit) in (first | sample.metrics).items():
            units[name] = unit
            known = measured.setdefault(name, [])
            if value is not None:
                known.append((value, sample.row["count"] or 1))
    return [
        {"name": name, "value": fmean(*zip(*known, strict=True)) if known else None, "unit": units[name]}
        for name, known in measured.items()
    ]


def limiter(row: Mapping[str, Any]) -> str | None:
    """One plain line on what limits the kernel of a row, if its metrics say."""
    metrics = {metric["name"]: metric["value"] for metric in row["metrics"] or ()}
    compute, memory, _, occupancy = (metrics.get(name) for name in HEADLINE)
    if compute is None or memory is None:
        return None
    if max(compute, memory) >= _BUSY:
        if memory - compute >= _CLEAR_LEAD:
            return f"Limited by memory ({memory:.0f}% of peak): move fewer bytes, or access them in order."
        if compute - memory >= _CLEAR_LEAD:
            return f"Limited by compute ({compute:.0f}% of peak): do less arithmetic, or use lower precision."
        return f"Limited by both compute ({compute:.0f}%) and memory ({memory:.0f}%): each has to shrink."
    waves = next((metrics[name] for name in _WAVES if metrics.get(name) is not None), None)
    if waves is not None and waves < 1:
        return "Limited by its size: the grid is too small to fill the GPU. Launch more blocks, or fuse it."
    if occupancy is not None and occupancy < 50:
        return (
            f"Limited by latency, at {occupancy:.0f}% occupancy: too few warps are ready to hide the waits."
        )
    return f"Limited by latency: warps wait, with compute at {compute:.0f}% and memory at {memory:.0f}%."
