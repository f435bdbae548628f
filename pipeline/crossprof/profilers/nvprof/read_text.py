"""This reader loads the summary that nvprof prints for people."""

import re

from crossprof.profilers.contents import Summary
from crossprof.profilers.nvprof.read_csv import load_summary
from crossprof.profilers.parsing.csv_table import CsvTable
from crossprof.profilers.parsing.input_file import Format

_COLUMNS = ("Type", "Time(%)", "Time", "Calls", "Avg", "Min", "Max", "Name")
_TEXT_HEADER = re.compile(r"\s*(Type +)?Time\(%\) +Time +Calls +Avg +Min +Max +Name\s*", re.IGNORECASE)
_TEXT_ROW = re.compile(r"\s*(?:([A-Za-z][\w ()]*):\s+)?([\d.,]+%)" + r"\s+(\S+)" * 5 + r"\s+(\S.*?)\s*")


def _tables(text: str) -> list[CsvTable]:
    """Return the tables of a text summary, as if they were CSV."""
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


SUMMARY = Format(
    "nvprof",
    matches=lambda file: bool(_tables(file.text)),
    load=lambda file, _: load_summary(_tables(file.text)),
)
NO_KERNELS = Format(
    "nvprof",
    matches=lambda file: "No kernels were profiled" in file.text,
    load=lambda *_: Summary([], profiler="nvprof", gpu_work=False),
)
