"""This reader loads the tables that `nsys stats` and `nsys profile --stats=true` print for people."""

import re
from collections.abc import Sequence

from crossprof.model.findings import Finding
from crossprof.profilers.nsys import read_csv
from crossprof.profilers.parsing.csv_table import CsvTable
from crossprof.profilers.parsing.precision import cut_names, rounded_times
from crossprof.profilers.parsing.text_table import (
    Span,
    broken_row,
    cells_under,
    filled_lines,
    rule_spans,
    spaced_cells,
    text_format,
)

# The first two columns always hold numbers.
_ROW = re.compile(r"[ |]*-?\d[\d.,'’\s]{0,40}?(  | \|)[ |]*-?\d")
_HEADER = re.compile(r"Time ?\(%\)[ |]+Total Time|GrdX[ |]+GrdY", re.IGNORECASE)
_FIX = "The SQLite export and the CSV of `nsys stats` have whole names and nanoseconds."


def _tables(text: str) -> list[CsvTable]:
    tables: list[CsvTable] = []
    if not _HEADER.search(text):
        return tables
    table, spans, before = None, list[Span](), ""
    for number, line in filled_lines(text):
        if rule := rule_spans(line):
            if len(rule_spans(before)) > 2 and "+" not in line:
                raise broken_row(number)  # The row of dashes goes on, and so will the names.
            if len(rule) > 2:
                table, spans = _table(before, number - 1, rule), rule
                tables += [table] if table else []
        elif table and _ROW.match(line):
            if _HEADER.search(before):  # Its row of dashes is lost, so this row would join the table above.
                raise broken_row(number)
            cells = _cells(line, spans)
            if not (cells and cells[-1]):
                raise broken_row(number)
            add = table.add_event if table.has("grdx") else table.add
            add(number, cells)
        before = line
    return tables


def _table(header: str, number: int, spans: Sequence[Span]) -> CsvTable | None:
    """Return the empty table under a header, unless it is one of the many that are not read."""
    table = CsvTable(_cells(header, spans) or (), number)
    return table if table.has("total time") or table.has("grdx") or table.has("total", "operation") else None


def _cells(line: str, spans: Sequence[Span]) -> list[str] | None:
    """Cut a line under the dashes or, where pasting has moved it, at its gaps."""
    spaced = spaced_cells(line, len(spans))
    return cells_under(line, spans) or (spaced if len(spaced) == len(spans) else None)


def _summary_limits(tables: Sequence[CsvTable]) -> tuple[Finding, ...]:
    rows = [row for table in tables for row in table.rows]
    in_other_units = (row for row in rows if row.table.units["total time"] not in ("", "ns"))
    names = (row.text("name", "range", "operation") for row in rows)
    return cut_names(names, _FIX) + rounded_times(in_other_units, "total time", fix=_FIX)


def _trace_limits(tables: Sequence[CsvTable]) -> tuple[Finding, ...]:
    is_cut = any("…" in row for table in tables for _, row in table.blocks)
    return cut_names(["…"] if is_cut else [], _FIX)


SUMMARY = text_format(read_csv.SUMMARY, _tables, _summary_limits)
TRACE = text_format(read_csv.TRACE, _tables, _trace_limits)
