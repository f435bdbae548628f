"""`metric_rows` derives the rows of one run from the kernel metrics of its launches."""

from collections import defaultdict
from collections.abc import Sequence
from statistics import fmean
from typing import Any

import polars as pl

from crossprof.model.kernel_metrics import HEADLINE
from crossprof.model.table import RUN_SCHEMA, run_table
from crossprof.profilers.aggregate.summary_rows import summary_rows
from crossprof.profilers.contents import KernelSample
from crossprof.profilers.reading import Request
from crossprof.profilers.shapes import with_shape_time


def metric_rows(samples: Sequence[KernelSample], request: Request) -> pl.DataFrame:
    """Return a row for each kernel, with the mean of each metric over its launches."""
    by_name = defaultdict(list)
    for sample in samples:
        by_name[sample.row["name"]].append(sample)
    headlines = any(value is not None for sample in samples for value in sample.headline)
    metrics = pl.DataFrame(
        [
            {"kind": "kernel", "name": name, "metrics": _means(group, headlines), "rules": _rules(group)}
            for name, group in by_name.items()
        ],
        schema={column: RUN_SCHEMA[column] for column in ("kind", "name", "metrics", "rules")},
    )
    # A few chosen launches have no frames.
    launches = [{"kind": "kernel", **sample.row} for sample in samples]
    rows, _ = summary_rows(launches, Request(request.kinds))
    rows = with_shape_time(rows, run_table(launches).rename({"total_ns": "duration"}))
    return run_table(rows.drop("metrics", "rules").join(metrics, on=["kind", "name"], how="left"))


def _rules(samples: Sequence[KernelSample]) -> list[dict[str, Any]]:
    """Add up what each rule would save in a kernel's launches, and keep its words on the greatest saving."""
    savings = defaultdict(list)
    for sample in samples:
        # Of a rule's several messages on a launch, such as for loads and for stores, the greatest counts.
        greatest = {rule.name: rule for rule in sorted(sample.rules, key=lambda rule: rule.gain)}
        for rule in greatest.values():
            savings[rule.name].append((rule.gain * (sample.row["total_ns"] or 0), rule))
    rules = []
    for name, found in savings.items():
        _, rule = max(found, key=lambda saving: saving[0])
        saved_ns = sum(ns for ns, _ in found)
        rules.append({"name": name, "text": rule.text, "saved_ns": saved_ns, "local": rule.local})
    return rules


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
