"""The CSV reports of `nsys stats`."""

from collections.abc import Iterator, Sequence
from math import isclose
from typing import Any

from crossprof.profilers.gpu_trace import TraceColumns, load_gpu_trace
from crossprof.profilers.layouts import Layout
from crossprof.profilers.names import api_name, demangled, operation
from crossprof.profilers.reading import Reading, Request
from crossprof.profilers.sheets import Row, Sheet, second_run
from crossprof.profilers.summary import missing_rows, refuse_second_list, summarised
from crossprof.profilers.trace import tabulate
from crossprof.table import Kind

_COUNTS = ("instances", "num calls", "count", "operations", "calls")
# Shared memory is rounded to thousandths of a megabyte here, which says too little to keep.
_TRACE_COLUMNS = TraceColumns(("grdx", "grdy", "grdz"), ("blkx", "blky", "blkz"), "reg/trd", (), "ns")


def _is_cuda_summary(sheet: Sheet) -> bool:
    if sheet.has("num calls"):  # the OS runtime's and the graphics APIs' summaries have the same columns
        return not sheet.rows or any(row.text("name").startswith("cu") for row in sheet.rows)
    return not sheet.has("nvtx range")


SUMMARY = Layout(
    "a summary of `nsys stats`",
    required=("Total Time", "Instances|Num Calls|Count|Operations|Calls", "Name|Operation|Range"),
    typical=("Total Time", "Instances|Num Calls", "Med", "StdDev"),
    accepts=_is_cuda_summary,
)
TRACE = Layout(
    "a GPU trace of `nsys stats`",
    required=("Start", "Duration", "GrdX", "Name"),
    typical=("GrdY", "BlkX", "Strm"),
    lists_events=True,
)


def read_trace(sheets: Sequence[Sheet], request: Request) -> Reading:
    if len(sheets) > 1:
        raise second_run(sheets[1].line)
    trace, device = load_gpu_trace(sheets, _TRACE_COLUMNS)
    table, findings = tabulate(trace, request)
    gpu_work = trace.events["kernel"]["duration"].count() > 0
    holds = frozenset[Kind](["total", "kernel", "memcpy", "memset"])
    return Reading(table, "nsys", gpu_work=gpu_work, device=device, findings=findings, holds=holds)


def read_summary(sheets: Sequence[Sheet], request: Request) -> Reading:
    rows = _rows_of_one_run(sheets)
    holds_kernels = any(sheet.has("instances") and not sheet.has("range") for sheet in sheets)
    gpu_work = any(row["kind"] == "kernel" for row in rows) if holds_kernels else None
    findings = missing_rows(sheet.rows for sheet in sheets)
    holds = frozenset[Kind](["total"]).union(*map(_kinds, sheets))
    table = summarised(rows, request)
    return Reading(table, "nsys", gpu_work=gpu_work, findings=findings, holds=holds, summed=True)


def _rows_of_one_run(sheets: Sequence[Sheet]) -> list[dict[str, Any]]:
    """Several reports of one capture may cover the same kind, but none comes twice, and they agree."""
    rows: list[dict[str, Any]] = []
    reports = set()
    for sheet in sheets:
        refuse_second_list(sheet.rows, ("name", "operation", "range"))
        new = list(_summary(sheet))
        if new and tuple(sheet.columns) in reports and not sheet.has("range"):
            raise second_run(sheet.line)
        if new:
            reports.add(tuple(sheet.columns))
        for kind in dict.fromkeys(row["kind"] for row in new):
            before, now = ([row for row in each if row["kind"] == kind] for each in (rows, new))
            if kind == "nvtx":  # push/pop and start/end ranges have a report each, with the same columns
                rows += _other_ranges(before, now, sheet)
            elif not before:
                rows += now
            elif not isclose(_total(before), _total(now), rel_tol=0.01):
                raise second_run(sheet.line)
    return rows


def _other_ranges(
    before: Sequence[dict[str, Any]], now: Sequence[dict[str, Any]], sheet: Sheet
) -> list[dict[str, Any]]:
    """Return the ranges that no earlier report had. One that it had must have the same time again."""
    known = {row["name"] for row in before}
    times = {(row["name"], row["total_ns"]) for row in before}
    if any(row["name"] in known and (row["name"], row["total_ns"]) not in times for row in now):
        raise second_run(sheet.line)
    return [row for row in now if row["name"] not in known]


def _total(rows: Sequence[dict[str, Any]]) -> float:
    return float(sum(row["total_ns"] or 0 for row in rows))


def _kinds(sheet: Sheet) -> set[Kind]:
    """Return the kinds of row that a report covers, whether or not the run had any."""
    if sheet.has("range"):
        return {"nvtx"}
    if sheet.has("num calls"):
        return {"api"}
    if sheet.has("category"):  # cuda_api_gpu_sum has the columns of cuda_gpu_sum, but never lacks calls
        calls = any(row.text("category") == "CUDA_API" for row in sheet.rows)
        return {"kernel", "memcpy", "memset", "api"} if calls else {"kernel", "memcpy", "memset"}
    return {"memcpy", "memset"} if sheet.has("operation") else {"kernel"}


def _identity(row: Row) -> tuple[str, str] | None:
    if row.sheet.has("range"):
        return "nvtx", row.required("range").removeprefix(":")
    label = row.required("name", "operation")
    if row.sheet.has("num calls") or row.text("category") == "CUDA_API":
        return "api", api_name(label)
    return ("kernel", demangled(label)) if row.text("category") == "CUDA_KERNEL" else operation(label)


def _summary(sheet: Sheet) -> Iterator[dict[str, Any]]:
    for row in sheet.rows:
        if identity := _identity(row):
            row.required("total time")
            # Before 2021.4 the headings were longer and had no unit.
            yield {
                "kind": identity[0],
                "name": identity[1],
                "count": row.count(*_COUNTS),
                "total_ns": row.time("total time", unit="ns"),
                "median_ns": row.time("med", "median", unit="ns"),
                "min_ns": row.time("min", "minimum", unit="ns"),
                "max_ns": row.time("max", "maximum", unit="ns"),
                "grid": "x".join(row.text("gridxyz").split()) or None,
                "block": "x".join(row.text("blockxyz").split()) or None,
            }
