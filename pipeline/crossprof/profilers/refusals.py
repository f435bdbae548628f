"""`refusal` says what a file is when no format matches it, and how to get one that does."""

import json
import re
from collections.abc import Sequence

from crossprof.profilers.ncu.read_report import EXPORT as NCU_EXPORT
from crossprof.profilers.parsing.csv_layout import lost_column
from crossprof.profilers.parsing.input_file import MAX_TEXT_BYTES, InputFile
from crossprof.profilers.parsing.json_stream import GZIP_MAGIC
from crossprof.profilers.reading import Unreadable

_NSYS_EXPORT = "  nsys export --type sqlite --output report.sqlite REPORT"
# Each has a sign of output that is meant for people, what it is, and the command that writes a readable file.
_TEXT_REPORTS = [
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
_LFS_POINTER = re.compile(r"version https://\S*git-lfs\S*\s+oid ")
_JSON = re.compile(r'\s*(\{\s*["}]|\[\s*[\[\]{"])')


def refusal(file: InputFile, tools: Sequence[str]) -> Unreadable:
    if file.is_database:
        fix = "Give the output of `nsys export --type sqlite` or of `nvprof --export-profile`."
        return Unreadable("is an SQLite database, but not one of nsys or nvprof", fix, "unknown-format")
    if file.wide_encoding:
        fix = "Save it as UTF-8. In PowerShell, write it with `| Out-File -Encoding utf8` and not `>`."
        return Unreadable(f"is text in {file.wide_encoding}, and only UTF-8 is read", fix, "wrong-encoding")
    if file.is_too_large_for_text:
        limit = f"{MAX_TEXT_BYTES >> 20} MiB"
        return Unreadable(
            f"is no profiler's database or PyTorch trace, and is over the {limit} that a text file may have",
            "Give the SQLite export of nsys, nvprof's database or ncu's report instead.",
            "file-too-large",
        )
    if _LFS_POINTER.match(file.text):
        fix = "Run `git lfs pull` in its repository, or download the file itself."
        return Unreadable("is a Git LFS pointer, not the file that it stands for", fix, "lfs-pointer")
    if file.head.startswith(GZIP_MAGIC):
        fix = "Unpack it with gunzip, and give what comes out."
        return Unreadable("is compressed, and only a PyTorch trace is read that way", fix, "unknown-format")
    if _JSON.match(file.text):
        return _foreign_json(file.text)
    if incomplete := lost_column(file.text, file.layouts):
        return incomplete
    for sign, report, command in _TEXT_REPORTS:
        if re.search(sign, file.text):
            cause = f"is {report}, but has no whole table of a kind that crossprof reads"
            return Unreadable(cause, f"Read the output of this instead:\n{command}", "needs-export")
    *others, last = dict.fromkeys(tools)
    return Unreadable(
        f"is not the output of {', '.join(others)} or {last}" if file.text.strip() else "is empty",
        "Give a report or database of one of them, or its CSV with the header row, saved as UTF-8.",
        "unknown-format",
    )


def _foreign_json(text: str) -> Unreadable:
    cause = "is JSON, but neither a trace of PyTorch's profiler nor a file of trtexec"
    try:
        json.loads(text, object_pairs_hook=lambda _: None)
    except (ValueError, RecursionError) as error:
        cause += f", and is damaged or cut short ({error})"
    fix = "Give what PyTorch's `export_chrome_trace` wrote, or trtexec's --exportProfile or --exportTimes."
    return Unreadable(cause, fix, "unknown-format")
