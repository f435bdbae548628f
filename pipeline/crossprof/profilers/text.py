"""Tells the profilers' text files apart, and refuses those that are meant only for people."""

import re
from collections.abc import Callable, Sequence
from pathlib import Path

from crossprof.profilers.ncu import pages as ncu
from crossprof.profilers.ncu.report import EXPORT as NCU_EXPORT
from crossprof.profilers.nsys import stats as nsys
from crossprof.profilers.nvprof import pages as nvprof
from crossprof.profilers.reading import Reading, Request, Unreadable
from crossprof.profilers.sheets import Sheet, sheets
from crossprof.table import run_table

MAX_BYTES = 64 << 20

# Where a file has several sorts of table, the first here is the one read.
_READERS: list[tuple[Callable[[Sheet], bool], Callable[[Sequence[Sheet], Request], Reading]]] = [
    (ncu.recognises, ncu.read),
    (nvprof.is_metrics, nvprof.read_metrics),
    (nvprof.is_summary, nvprof.read_summary),
    (nsys.is_summary, nsys.read_summary),
    (nsys.is_trace, nsys.read_trace),
    (nvprof.is_trace, nvprof.read_trace),
]
_NSYS_EXPORT = "  nsys export --type sqlite --output report.sqlite REPORT"
# A sign of a page, what the page is, and the command that writes a readable one.
_PAGES = [
    (r"Section: \w|==PROF==|==(ERROR|WARNING)== ", "the text output of ncu", NCU_EXPORT),
    (
        r"Start +Duration +Grid Size",
        "nvprof's GPU trace as text",
        "  nvprof --csv --print-gpu-trace --log-file trace.csv PROGRAM",
    ),
    (
        r"Invocations +(Metric|Event) Name",
        "nvprof's metrics as text",
        "  nvprof --csv --metrics NAMES --log-file metrics.csv PROGRAM",
    ),
    (r"Total Time ?[(:]ns|' stats report|Processing \[|SKIPPED: ", "a page of `nsys stats`", _NSYS_EXPORT),
    (r"== (NVPROF is profiling|Profiling result)", "a page of nvprof", "  nvprof -o report.nvvp PROGRAM"),
]
_UNPRINTED = re.compile(r"\x1b\[[0-9;?]*[A-Za-z]|\0")  # as in a terminal's log
_NOTHING_RAN = re.compile(r"(==WARNING== )?No kernels were profiled")


def _is_known(sheet: Sheet) -> bool:
    return any(recognises(sheet) for recognises, _ in _READERS)


def read(path: Path, request: Request) -> Reading:
    if path.stat().st_size > MAX_BYTES:
        raise Unreadable(
            f"is no profiler's database, and is over the {MAX_BYTES >> 20} MiB that a text file may have",
            "Give the SQLite export of nsys, nvprof's database or ncu's report instead.",
            "file-too-large",
        )
    text = _UNPRINTED.sub("", path.read_text(encoding="utf-8-sig", errors="replace")).replace("\xa0", " ")
    lines = text.split("\n")
    tables = nvprof.text_summary(lines) or sheets(lines, _is_known)
    for recognises, reader in _READERS:
        if found := [table for table in tables if recognises(table)]:
            return reader(found, request)
    if nothing := _NOTHING_RAN.search(text):
        return Reading(run_table([]), "ncu" if nothing[1] else "nvprof", gpu_work=False)
    for sign, page, command in _PAGES:
        if re.search(sign, text):
            cause = f"is {page}, a form that crossprof does not read"
            raise Unreadable(cause, f"Read the output of this instead:\n{command}", "needs-export")
    raise Unreadable(
        "is not the output of nsys, nvprof or ncu" if text.strip() else "is empty",
        "Give a report or database of one of them, or its CSV with the header row, saved as UTF-8.",
        "unknown-format",
    )
