"""What nvprof prints: its summary as text or CSV, and its GPU trace, metrics and events as CSV."""

import re
from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from typing import Any

from crossprof.profilers.counters import Metrics, Sample, with_metrics
from crossprof.profilers.names import api_name, demangled, operation, range_name
from crossprof.profilers.reading import Reading, Request
from crossprof.profilers.sheets import Row, Sheet
from crossprof.profilers.summary import missing_rows, summarised
from crossprof.profilers.trace import listed
from crossprof.table import GPU_KINDS, Kind

_COLUMNS = ("Type", "Time(%)", "Time", "Calls", "Avg", "Min", "Max", "Name")
_TEXT_HEADER = re.compile(r"\s*(Type +)?Time\(%\) +Time +Calls +Avg +Min +Max +Name\s*", re.IGNORECASE)
_TEXT_ROW = re.compile(r"\s*(?:([A-Za-z][\w ()]*):\s+)?([\d.,]+%)" + r"\s+(\S+)" * 5 + r"\s+(\S.*?)\s*")
_DOMAIN = re.compile(r'Domain "(.*)"')
_LEVEL = re.compile(r"[A-Za-z]+ \((\d+)\)")  # a utilization from Idle (0) to Max (10)
_MEMORY_LEVELS = [f"{unit}_utilization" for unit in ("dram", "sysmem", "l2", "tex", "shared", "l1_shared")]


def is_summary(sheet: Sheet) -> bool:
    return sheet.has("time", "calls", "name")


def is_trace(sheet: Sheet) -> bool:
    return sheet.has("start", "duration", "stream", "name")


def is_metrics(sheet: Sheet) -> bool:
    return sheet.has("kernel", "invocations", "avg") and (sheet.has("metric name") or sheet.has("event name"))


def text_summary(lines: Iterable[str]) -> list[Sheet]:
    """The tables of a text summary, as if they were CSV."""
    sheets: list[Sheet] = []
    remarks: list[str] = []
    group = ""
    for number, line in enumerate(lines, 1):
        if "%" in line and _TEXT_HEADER.fullmatch(line):
            sheets.append(Sheet(_COLUMNS, remarks))
            remarks, group = [], ""
        elif sheets and not remarks and (row := _TEXT_ROW.fullmatch(line)):
            group = row[1] or group  # only the first row of a group names it
            sheets[-1].add(number, [group, *row.groups()[1:]])
        elif line.lstrip().startswith("=="):
            remarks.append(line)
    return sheets


def read_summary(sheets: Sequence[Sheet], request: Request) -> Reading:
    rows: list[dict[str, Any]] = []
    lists: list[list[Row]] = []
    domain = None
    for sheet in sheets:
        remarks = "\n".join(sheet.remarks)
        domain = next(reversed(_DOMAIN.findall(remarks)), domain)
        # Old releases have no Type column, and announce a table of API calls above it.
        parts = [
            (row.text("type") or ("api" if "API calls" in remarks else "gpu"), row) for row in sheet.rows
        ]
        groups = defaultdict(list)
        for group, row in parts:
            groups[group.split()[0].rstrip(":").casefold()].append(row)
        lists += groups.values()
        if groups["range"]:  # the other rows of a range's table repeat what it launched
            launched = sum(row.time("time") or 0 for row in groups["gpu"])
            name = range_name(None if domain == "<unnamed>" else domain, groups["range"][0].text("name"))
            rows.append({**_statistics(groups["range"][0], "nvtx", name), "gpu_ns": launched})
            continue
        rows += [_statistics(row, "api", api_name(row.required("name"))) for row in groups["api"]]
        rows += [
            _statistics(row, *found) for row in groups["gpu"] if (found := operation(row.required("name")))
        ]
    gpu_work = any(row["kind"] == "kernel" for row in rows)
    holds = frozenset[Kind](["total", *GPU_KINDS, *(row["kind"] for row in rows)])
    table, findings = summarised(rows, request), missing_rows(lists)
    return Reading(table, "nvprof", gpu_work=gpu_work, findings=findings, holds=holds, summed=True)


def _statistics(row: Row, kind: str, name: str) -> dict[str, Any]:
    row.required("time")
    times = {"total_ns": row.time("time"), "min_ns": row.time("min"), "max_ns": row.time("max")}
    return {"kind": kind, "name": name, "count": row.count("calls"), **times}


def read_trace(sheets: Sequence[Sheet], request: Request) -> Reading:
    rows = [row for sheet in sheets for row in sheet.rows]
    table, gpu_work = listed(_launches(rows), request)
    holds = frozenset[Kind](["total", *GPU_KINDS])
    return Reading(table, "nvprof", gpu_work=gpu_work, device=_device(rows), holds=holds)


def _launches(rows: Sequence[Row]) -> Iterator[dict[str, Any]]:
    for row in rows:
        label = re.sub(r" \[\d+\]$", "", row.required("name"))  # old releases append the correlation id
        identity, duration = operation(label), row.time("duration")
        if identity is None or duration is None:
            continue
        launch = {"start": round(row.time("start") or 0), "duration": round(duration)}
        shared = (row.amount(f"{part} smem", of="byte") or 0 for part in ("static", "dynamic"))
        shape = row.text("grid x") and {
            "grid": "x".join(str(row.count(f"grid {axis}")) for axis in "xyz"),
            "block": "x".join(str(row.count(f"block {axis}")) for axis in "xyz"),
            "registers": row.count("registers per thread"),
            "shared_bytes": round(sum(shared)),
        }
        yield {"kind": identity[0], "name": identity[1], **launch, **(shape or {})}


def read_metrics(sheets: Sequence[Sheet], request: Request) -> Reading:
    # A process's table of events and its table of metrics describe the same launches.
    counts: dict[tuple[int, str, str], int] = {}
    metrics: dict[tuple[int, str, str], Metrics] = defaultdict(dict)
    process = 0
    for sheet in sheets:
        process += any("Profiling result" in remark for remark in sheet.remarks)
        for row in sheet.rows:
            key = process, row.text("device"), demangled(row.required("kernel"))
            counts[key] = max(counts.get(key, 0), row.count("invocations"))
            level = _LEVEL.fullmatch(row.required("avg"))
            value = (float(level[1]), "of 10") if level else row.measure("avg")
            metrics[key][row.required("metric name", "event name")] = value
    samples = [
        Sample({"name": key[2], "count": counts[key]}, metrics[key], _headline(metrics[key]))
        for key in counts
    ]
    table = with_metrics(samples, request)
    return Reading(table, "nvprof", counters=True, gpu_work=bool(samples), device=_device(sheets[0].rows))


def _headline(metrics: Metrics) -> list[float | None]:
    """nvprof's nearest to ncu's figures. Memory is the busiest of its units, in steps of 10%."""

    def percent(factor: float, *names: str) -> float | None:
        values = (metrics.get(name, (None, ""))[0] for name in names)
        return max((factor * value for value in values if value is not None), default=None)

    return [
        percent(1, "issue_slot_utilization"),
        percent(10, *_MEMORY_LEVELS),
        percent(10, "dram_utilization"),
        percent(100, "achieved_occupancy"),
    ]


def _device(rows: Sequence[Row]) -> str | None:
    return next((re.sub(r" \(\d+\)$", "", row.text("device")) for row in rows if row.text("device")), None)
