"""Tells the profilers' text files apart, and refuses those that are meant only for people."""

import re
from collections.abc import Callable, Sequence
from pathlib import Path

from crossprof.profilers.ncu import read_csv as ncu
from crossprof.profilers.ncu.read_report import EXPORT as NCU_EXPORT
from crossprof.profilers.nsys import read_csv as nsys
from crossprof.profilers.nvprof import read_csv as nvprof
from crossprof.profilers.parsing.csv_layout import Layout, lost_column
from crossprof.profilers.parsing.csv_table import CsvTable, find_tables
from crossprof.profilers.reading import Reading, Request, Unreadable
from crossprof.table import run_table

MAX_BYTES = 64 << 20

# Where a file has several sorts of table, the first here is the one read.
_READERS: list[tuple[Layout, Callable[[Sequence[CsvTable], Request], Reading]]] = [
    (ncu.DETAILS, ncu.read),
    (ncu.PER_KERNEL, ncu.read),
    (ncu.RAW, ncu.read),
    (nvprof.METRICS, nvprof.read_metrics),
    (nvprof.SUMMARY, nvprof.read_summary),
    (nsys.SUMMARY, nsys.read_summary),
    (nsys.TRACE, nsys.read_trace),
    (nvprof.TRACE, nvprof.read_trace),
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
_UNPRINTED = re.compile(r"\x1b\[[0-9;?]*[A-Za-z]")  # as in a terminal's log
# UTF-16 and UTF-32 start with a byte order mark, or else show as zeros between the letters.
_WIDE_ENCODINGS = {
    "UTF-32": re.compile(rb"\xff\xfe\0\0|\0\0\xfe\xff"),
    "UTF-16": re.compile(rb"\xff\xfe|\xfe\xff|\0?(?:[\t-~]\0){8}"),
}
_LFS_POINTER = re.compile(r"version https://\S*git-lfs\S*\s+oid ")
_NOTHING_RAN = re.compile(r"(==WARNING== )?No kernels were profiled")


def _is_known(table: CsvTable) -> bool:
    return any(layout.fits(table) for layout, _ in _READERS)


def _lists_events(table: CsvTable) -> bool:
    return any(layout.lists_events and layout.fits(table) for layout, _ in _READERS)


def read(path: Path, request: Request) -> Reading:
    with path.open("rb") as file:
        start = file.read(100)
    for encoding, sign in _WIDE_ENCODINGS.items():
        if sign.match(start):
            fix = "Save it as UTF-8. In PowerShell, write it with `| Out-File -Encoding utf8` and not `>`."
            raise Unreadable(f"is text in {encoding}, and only UTF-8 is read", fix, "wrong-encoding")
    if path.stat().st_size > MAX_BYTES:
        raise Unreadable(
            f"is no profiler's database, and is over the {MAX_BYTES >> 20} MiB that a text file may have",
            "Give the SQLite export of nsys, nvprof's database or ncu's report instead.",
            "file-too-large",
        )
    text = path.read_text(encoding="utf-8-sig", errors="replace")
    text = _UNPRINTED.sub("", text).replace("\0", "").replace("\xa0", " ")
    tables = nvprof.text_summary(text) or find_tables(text, _is_known, _lists_events)
    for layout, reader in _READERS:
        if found := [table for table in tables if layout.fits(table)]:
            return reader(found, request)
    if _LFS_POINTER.match(text):
        fix = "Run `git lfs pull` in its repository, or download the file itself."
        raise Unreadable("is a Git LFS pointer, not the file that it stands for", fix, "lfs-pointer")
    if refusal := lost_column(text, [layout for layout, _ in _READERS]):
        raise refusal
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
