"""What nvprof prints: its summary as text or CSV, and its GPU trace, metrics and events as CSV."""

import re
from collections import defaultdict
from collections.abc import Sequence
from typing import Any

from crossprof.profilers.aggregate.summary_rows import missing_rows, refuse_second_list, summarised
from crossprof.profilers.aggregate.trace_rows import tabulate
from crossprof.profilers.kernel_metrics import KernelSample, Metrics, with_metrics
from crossprof.profilers.names import api_name, demangled, operation, range_name
from crossprof.profilers.parsing.csv_layout import Layout
from crossprof.profilers.parsing.csv_table import CsvRow, CsvTable, missing_column, second_run
from crossprof.profilers.parsing.gpu_trace import TraceColumns, load_gpu_trace
from crossprof.profilers.reading import Reading, Request
from crossprof.table import GPU_KINDS, Kind

_COLUMNS = ("Type", "Time(%)", "Time", "Calls", "Avg", "Min", "Max", "Name")
_TEXT_HEADER = re.compile(r"\s*(Type +)?Time\(%\) +Time +Calls +Avg +Min +Max +Name\s*", re.IGNORECASE)
_TEXT_ROW = re.compile(r"\s*(?:([A-Za-z][\w ()]*):\s+)?([\d.,]+%)" + r"\s+(\S+)" * 5 + r"\s+(\S.*?)\s*")
_DOMAIN = re.compile(r'Domain "(.*)"')
_LEVEL = re.compile(r"[A-Za-z]+ \((\d+)\)")  # a utilization from Idle (0) to Max (10)
_MEMORY_LEVELS = [f"{unit}_utilization" for unit in ("dram", "sysmem", "l2", "tex", "shared", "l1_shared")]
_ANNOUNCEMENT = re.compile(r"NVPROF is profiling process (\d+)")
_API_CALL = re.compile(r"cu(da)?(Launch|Malloc|Mem|Free|Device)\w*")
_PROCESS = re.compile(r"==(\d+)==")
_TRACE_COLUMNS = TraceColumns(
    ("grid x", "grid y", "grid z"),
    ("block x", "block y", "block z"),
    "registers per thread",
    ("static smem", "dynamic smem"),
)

SUMMARY = Layout("nvprof's summary", required=("Time", "Calls", "Name"), typical=("Type", "Calls"))
TRACE = Layout(
    "nvprof's GPU trace",
    required=("Start", "Duration", "Stream", "Name"),
    typical=("Grid X", "Block X", "Registers Per Thread"),
    lists_events=True,
)
METRICS = Layout(
    "nvprof's metrics",
    required=("Kernel", "Invocations", "Avg", "Metric Name|Event Name"),
    typical=("Kernel", "Metric Description"),
)


def _refuse_second_run(tables: Sequence[CsvTable]) -> None:
    """Refuse any but the first of these tables, unless it is of a process that ran beside the first's.

    With --profile-child-processes, nvprof prints a table for each process. A process that began after
    the first table was printed cannot be told from another run.
    """
    together = set(_ANNOUNCEMENT.findall("\n".join(tables[0].remarks))) if tables else set()
    for table in tables[1:]:
        remarks = "\n".join(table.remarks)
        processes = set(_PROCESS.findall(remarks))
        if _ANNOUNCEMENT.search(remarks) or not (processes and processes <= together):
            raise second_run(table.line)


def text_summary(text: str) -> list[CsvTable]:
    """The tables of a text summary, as if they were CSV."""
    if "(%)" not in text:  # this spares a long trace the search
        return []
    tables: list[CsvTable] = []
    remarks: list[str] = []
    group = ""
    for number, line in enumerate(text.split("\n"), 1):
        if "%" in line and _TEXT_HEADER.fullmatch(line):
            tables.append(CsvTable(_COLUMNS, number, remarks))
            remarks, group = [], ""
        elif tables and not remarks and (row := _TEXT_ROW.fullmatch(line)):
            group = row[1] or group  # only the first row of a group names it
            tables[-1].add(number, [group, *row.groups()[1:]])
        elif line.lstrip().startswith("=="):
            remarks.append(line)
    return tables


def read_summary(tables: Sequence[CsvTable], request: Request) -> Reading:
    rows: list[dict[str, Any]] = []
    lists: list[list[CsvRow]] = []
    domain = None
    grouped = [(table, _groups(table)) for table in tables]
    # A range's table, and an old release's table of API calls, add to the table before them.
    _refuse_second_run([table for table, groups in grouped if not (groups["range"] or _only_calls(table))])
    for table, groups in grouped:
        domain = next(reversed(_DOMAIN.findall("\n".join(table.remarks))), domain)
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
    run, findings = summarised(rows, request), missing_rows(lists)
    return Reading(run, "nvprof", gpu_work=gpu_work, findings=findings, holds=holds, summed=True)


def _only_calls(table: CsvTable) -> bool:
    """Old releases have no Type column, and announce a table of API calls above it."""
    return any("API calls" in remark for remark in table.remarks)


def _groups(table: CsvTable) -> dict[str, list[CsvRow]]:
    """Sort the rows of a summary by the first word of their type: `gpu`, `api`, `range` and others."""
    groups = defaultdict(list)
    untyped = "api" if _only_calls(table) else "gpu"
    for row in table.rows:
        groups[(row.text("type") or untyped).split()[0].rstrip(":").casefold()].append(row)
    for rows in groups.values():
        refuse_second_list(rows, ["name"])
    if not table.has("type") and any(_API_CALL.fullmatch(row.text("name")) for row in groups["gpu"]):
        raise missing_column(table, "Type", SUMMARY.description)  # its calls would pass for kernels
    return groups


def _statistics(row: CsvRow, kind: str, name: str) -> dict[str, Any]:
    row.required("time")
    times = {"total_ns": row.time("time"), "min_ns": row.time("min"), "max_ns": row.time("max")}
    return {"kind": kind, "name": name, "count": row.count("calls"), **times}


def read_trace(tables: Sequence[CsvTable], request: Request) -> Reading:
    _refuse_second_run(tables)
    trace, device = load_gpu_trace(tables, _TRACE_COLUMNS)
    run, findings = tabulate(trace, request)
    gpu_work = trace.events["kernel"]["duration"].count() > 0
    holds = frozenset[Kind](["total", *GPU_KINDS])
    return Reading(run, "nvprof", gpu_work=gpu_work, device=device, findings=findings, holds=holds)


def read_metrics(tables: Sequence[CsvTable], request: Request) -> Reading:
    # A process's table of events and its table of metrics describe the same launches.
    counts: dict[tuple[int, str, str], int] = {}
    metrics: dict[tuple[int, str, str], Metrics] = defaultdict(dict)
    process = 0
    for table in tables:
        # A table for each process with no announcements is what `nvprof --import-profile` gives in a loop.
        if table is not tables[0] and any(map(_ANNOUNCEMENT.search, table.remarks)):
            raise second_run(table.line)
        process += any("Profiling result" in remark for remark in table.remarks)
        for row in table.rows:
            key = process, row.text("device"), demangled(row.required("kernel"))
            counts[key] = max(counts.get(key, 0), row.count("invocations"))
            level = _LEVEL.fullmatch(row.required("avg"))
            value = (float(level[1]), "of 10") if level else row.measure("avg")
            name = row.required("metric name", "event name")
            if name in metrics[key] and table is not tables[0]:
                raise second_run(table.line)
            metrics[key][name] = value
    samples = [
        KernelSample({"name": key[2], "count": counts[key]}, metrics[key], _headline(metrics[key]))
        for key in counts
    ]
    run = with_metrics(samples, request)
    return Reading(run, "nvprof", counters=True, gpu_work=bool(samples), device=_device(tables[0].rows))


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


def _device(rows: Sequence[CsvRow]) -> str | None:
    return next((re.sub(r" \(\d+\)$", "", row.text("device")) for row in rows if row.text("device")), None)
