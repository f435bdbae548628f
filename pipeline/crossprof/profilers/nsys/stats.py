"""The CSV reports of `nsys stats`."""

from collections.abc import Iterator, Sequence
from typing import Any

from crossprof.profilers.names import api_name, demangled, operation
from crossprof.profilers.reading import Reading, Request
from crossprof.profilers.sheets import Row, Sheet
from crossprof.profilers.summary import missing_rows, summarised
from crossprof.profilers.trace import listed
from crossprof.table import Kind

_COUNTS = ("instances", "num calls", "count", "operations", "calls")


def is_trace(sheet: Sheet) -> bool:
    return sheet.has("start", "duration", "grdx", "name")


def is_summary(sheet: Sheet) -> bool:
    if not (sheet.has("total time") and any(map(sheet.has, _COUNTS))):
        return False
    if sheet.has("num calls"):  # the OS runtime's and the graphics APIs' summaries have the same columns
        return not sheet.rows or any(row.text("name").startswith("cu") for row in sheet.rows)
    return any(map(sheet.has, ("name", "operation", "range"))) and not sheet.has("nvtx range")


def read_trace(sheets: Sequence[Sheet], request: Request) -> Reading:
    rows = [row for sheet in sheets for row in sheet.rows]
    table, gpu_work = listed(_launches(rows), request)
    device = next((row.text("device").rpartition(" (")[0] for row in rows), None)
    holds = frozenset[Kind](["total", "kernel", "memcpy", "memset"])
    return Reading(table, "nsys", gpu_work=gpu_work, device=device or None, holds=holds)


def read_summary(sheets: Sequence[Sheet], request: Request) -> Reading:
    rows: list[dict[str, Any]] = []
    for sheet in sheets:
        # Several reports of one capture may cover the same kind.
        covered = {row["kind"] for row in rows}
        rows += [row for row in _summary(sheet) if row["kind"] not in covered]
    holds_kernels = any(sheet.has("instances") and not sheet.has("range") for sheet in sheets)
    gpu_work = any(row["kind"] == "kernel" for row in rows) if holds_kernels else None
    findings = missing_rows(sheet.rows for sheet in sheets)
    holds = frozenset[Kind](["total"]).union(*map(_kinds, sheets))
    table = summarised(rows, request)
    return Reading(table, "nsys", gpu_work=gpu_work, findings=findings, holds=holds, summed=True)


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


def _launches(rows: Sequence[Row]) -> Iterator[dict[str, Any]]:
    for row in rows:
        identity, duration = operation(row.required("name")), row.time("duration", unit="ns")
        if identity is None or duration is None:
            continue
        launch = {"start": round(row.time("start", unit="ns") or 0), "duration": round(duration)}
        # Shared memory is rounded to thousandths of a megabyte here, which says too little to keep.
        shape = row.text("grdx") and {
            "grid": "x".join(str(row.count(f"grd{axis}")) for axis in "xyz"),
            "block": "x".join(str(row.count(f"blk{axis}")) for axis in "xyz"),
            "registers": row.count("reg/trd"),
        }
        yield {"kind": identity[0], "name": identity[1], **launch, **(shape or {})}
