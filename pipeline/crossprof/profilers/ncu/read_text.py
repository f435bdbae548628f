"""This reader loads the pages that ncu prints for people: details, raw and the per-kernel summary."""

import re
from collections.abc import Iterator, Sequence

from crossprof.model.findings import Finding
from crossprof.profilers.ncu import read_csv
from crossprof.profilers.ncu.launches import DURATION
from crossprof.profilers.parsing.csv_table import CsvTable, second_run
from crossprof.profilers.parsing.precision import cut_names, rounded_times
from crossprof.profilers.parsing.text_table import (
    Span,
    broken_row,
    cells_under,
    filled_lines,
    rule_spans,
    text_format,
)

_LAUNCH = ("ID", "Kernel Name", "Grid Size", "Block Size", "CC")
_METRIC = ("Section Name", "Metric Name", "Metric Unit")
# These go by the number of a table's columns. Only a summary counts its launches.
_VALUES = {3: ("Metric Value",), 5: ("Minimum", "Maximum", "Average", "Invocations")}
_SIZE = r"\(\d+, \d+, \d+\)"
# A kernel's name ends at its shape or, before 2022.3, at the date or the block size.
_AFTER_NAME = re.compile(
    rf"(?: ({_SIZE})x({_SIZE})|, \d{{4}}-\w+-\d+ [\d:]+|, Block Size \d+, Grid Size \d+)?"
    r", (?:Context \d+, Stream \d+|Device \d+, )"
)
_FIX = "This page has whole names and nanoseconds:\n  ncu --import REPORT --csv --page raw --print-units base"


def _tables(text: str) -> list[CsvTable]:
    """Return the page as ncu's one CSV table, which has a row for each metric of each launch."""
    if not re.search(r"Section: |Metric Name|, Stream \d", text):
        return []
    tables: dict[int, CsvTable] = {}
    launch, section, seen = ["0", "(unnamed)", "", "", "", "1"], "", set()
    for number, line, cells in _lines(text):
        if cells:
            header = (*_LAUNCH, *_METRIC, *_VALUES[len(cells)])
            if len(cells) not in tables:
                tables[len(cells)] = CsvTable(header, number)
            if cells[0] in DURATION and (section, cells[0]) in seen:
                raise broken_row(number)  # This is another launch, whose name was lost.
            seen.add((section, cells[0]))
            *identity, count = launch
            tables[len(cells)].add(number, [*identity, section, *cells, count])
        elif line.startswith("Section: "):
            section = line.removeprefix("Section: ")
        elif found := _launch(line):
            launch, section, seen = [str(number), *found], "", set()
        elif tables and line.startswith("==PROF== Connected"):
            raise second_run(number)
    return list(tables.values())


def _launch(line: str) -> list[str] | None:
    """Return the name, grid, block, compute capability and count in the line that heads a launch."""
    if not (match := _AFTER_NAME.search(line)) or not match.start():
        return None
    rest = line[match.end() :]
    capability = re.search(r"CC (\d+\.\d+)", rest)
    count = re.search(r"Invocations (\d+)|(\d+) invocations", rest)
    return [
        line[: match.start()],
        *match.groups(""),
        capability[1] if capability else "",
        count[1] or count[2] if count else "1",
    ]


def _lines(text: str) -> Iterator[tuple[int, str, list[str] | None]]:
    """Yield each line outside the tables, and each row of metrics with its cells.

    A table lies between two rows of dashes. From 2022.3 it has a header, with a third row of dashes.
    """
    spans: list[Span] = []
    rows: list[tuple[int, str]] = []
    has_metrics = True
    for number, line in filled_lines(text):
        rule = rule_spans(line)
        if len(rule) > 1 and not spans:
            spans, has_metrics = rule, len(rule) in _VALUES
        elif len(rule) > 1 and len(rows) == 1 and not re.search(r"\d", rows[0][1]):
            has_metrics &= "Metric Unit" in rows.pop()[1]
        elif len(rule) > 1 or (spans and (line.lstrip().startswith("Section: ") or _launch(line))):
            yield from _rows(rows if has_metrics else [], spans)
            spans, rows = [], []
            yield number, line.strip(), None
        elif spans:
            rows.append((number, line))
        else:
            yield number, line.strip(), None
    yield from _rows(rows if has_metrics else [], spans)


def _rows(rows: Sequence[tuple[int, str]], spans: Sequence[Span]) -> Iterator[tuple[int, str, list[str]]]:
    for number, line in rows:
        cells = cells_under(line, spans)
        if cells and len(line) == spans[-1][1]:  # Values end at the right edge, so a shorter one was cut.
            yield number, line, cells
        elif line.split()[0] in DURATION:
            raise broken_row(number)


def _limits(tables: Sequence[CsvTable]) -> tuple[Finding, ...]:
    rows = [row for table in tables for row in table.rows]
    durations = (
        row
        for row in rows
        if row.text("metric name") in DURATION and not row.text("metric unit").startswith("n")
    )
    names = {row.text("kernel name") for row in rows}
    return cut_names(names, _FIX) + rounded_times(durations, "metric value", "average", fix=_FIX)


DETAILS = text_format(read_csv.DETAILS, _tables, _limits)
PER_KERNEL = text_format(read_csv.PER_KERNEL, _tables, _limits)
