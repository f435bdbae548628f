"""A layout says which columns make a CSV table one of a profiler's reports."""

import re
from collections.abc import Callable, Sequence
from dataclasses import dataclass

from crossprof.profilers.parsing.csv_table import SEPARATORS, CsvTable, heading, missing_column
from crossprof.profilers.reading import Unreadable

# A header is sought this far into a file that nothing recognised.
_PREAMBLE_CHARACTERS = 1 << 20


@dataclass(frozen=True)
class CsvLayout:
    description: str  # reads on from "the file is"
    required: Sequence[str]  # headings; "A|B" is a column that goes by either
    typical: Sequence[str]  # other headings, which give the report away when it lacks a required one
    accepts: Callable[[CsvTable], bool] = lambda _: True  # tells it from other reports with these columns
    lists_events: bool = False  # it has a row for each event, so Polars reads it

    def fits(self, table: CsvTable) -> bool:
        return not self.missing(table) and self.accepts(table)

    def missing(self, table: CsvTable) -> list[str]:
        return [column.partition("|")[0] for column in self.required if not _has(table, column)]


def lost_column(text: str, layouts: Sequence[CsvLayout]) -> Unreadable | None:
    """Return the refusal for a report that would be read if it had one more column."""
    for number, line in enumerate(text[:_PREAMBLE_CHARACTERS].split("\n"), 1):
        separator = max(SEPARATORS, key=line.count)
        if separator not in line or re.match(r"\W*\d", line):
            continue
        table = CsvTable([cell.strip(' "') for cell in line.split(separator)], number)
        near = [layout for layout in layouts if len(layout.missing(table)) == 1 and _likeness(layout, table)]
        if near:
            layout = max(near, key=lambda layout: _likeness(layout, table))
            return missing_column(table, layout.missing(table)[0], layout.description)
    return None


def _likeness(layout: CsvLayout, table: CsvTable) -> int:
    return sum(_has(table, column) for column in layout.typical)


def _has(table: CsvTable, column: str) -> bool:
    return any(table.has(heading(name)[0]) for name in column.split("|"))
