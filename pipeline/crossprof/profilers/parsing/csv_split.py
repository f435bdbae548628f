"""`find_tables` finds the CSV tables among a program's own output, however a spreadsheet has saved them."""

import csv
import re
from collections.abc import Sequence

from crossprof.profilers.parsing.csv_layout import CsvLayout
from crossprof.profilers.parsing.csv_table import ABSENT, SEPARATORS, CsvRow, CsvTable, invalid_csv

# A long table is parsed about this many characters at a time, so that its cells never fill the memory.
BLOCK_SIZE = 1 << 20

# Every table of the three profilers has one of these columns, including those that we do not read.
_LABELS = {"name", "range", "operation", "kernel", "kernel name", "count", "nvtx range"}


def find_tables(text: str, layouts: Sequence[CsvLayout]) -> list[CsvTable]:
    """Return every table from the first header of a known layout on, since programs print tables too."""
    lines = _Lines(text)
    remarks: list[str] = []
    for line in lines:
        for separator in SEPARATORS:
            cells = [cell.strip(' "') for cell in line.split(separator)]
            if _is_header(cells) and any(it.fits(CsvTable(cells, lines.number)) for it in layouts):
                lines.step_back()
                return _tables(lines, separator, remarks, layouts)
        remarks.append(line)
    return []


class _Lines:
    """This iterator gives the lines of a text one at a time, or many at once as a block."""

    def __init__(self, text: str) -> None:
        self._text = text if text.endswith("\n") else text + "\n"
        self._start = self._end = 0  # of the line that was given last
        self.number = 0

    def __iter__(self) -> "_Lines":
        return self

    def __next__(self) -> str:
        if self._end == len(self._text):
            raise StopIteration
        self._start, self._end = self._end, self._text.index("\n", self._end) + 1
        self.number += 1
        return self._text[self._start : self._end - 1]

    def step_back(self) -> None:
        self._end = self._start
        self.number -= 1

    def block(self, separator: str) -> tuple[int, str]:
        """Return the number of the last line, and that line with the rows of numbers that follow it."""
        row = rf'(?![ "]*(?:==|# )).*?{separator}[ "]*\d.*?{separator}'
        limit = self._text.find("\n", self._end + BLOCK_SIZE) + 1 or len(self._text)
        last_newline = re.compile(rf"\n(?!{row})").search(self._text, self._end - 1, limit)
        assert last_newline
        first = self.number
        self.number += self._text.count("\n", self._end, last_newline.end())
        self._end = last_newline.end()
        return first, self._text[self._start : self._end]


def _has_numbers(cells: Sequence[str]) -> bool:
    return any(cell[:1].isdigit() for cell in cells)


def _is_words(cells: Sequence[str]) -> bool:
    return sum(map(bool, cells)) > 2 and not _has_numbers(cells) and not cells[0].startswith("==")


def _is_header(cells: Sequence[str]) -> bool:
    return _is_words(cells) and any(cell.casefold() in _LABELS for cell in cells)


def _is_units(cells: Sequence[str], table: CsvTable) -> bool:
    """A row of units may follow the header. ncu's is the one with no ID, and may hold a unit like 1/cycle."""
    if not table.is_empty:
        return False
    if table.has("id"):
        return not CsvRow(table, 0, cells).text("id")
    return not _has_numbers(cells) and (sum(map(bool, cells)) > 1 or not cells[0])


def _tables(
    lines: _Lines, separator: str, remarks: list[str], layouts: Sequence[CsvLayout]
) -> list[CsvTable]:
    found: list[CsvTable] = []
    is_long = False
    try:
        for raw in csv.reader(lines, delimiter=separator, skipinitialspace=True, strict=True):
            cells = [cell.strip() for cell in raw]
            filled = [cell for cell in cells if cell]
            if not filled:
                continue
            # After a remark, a row of words heads a table even if we do not know its columns.
            if _is_header(cells) or (remarks and not found[-1].is_empty and _is_words(cells)):
                found.append(CsvTable(cells, lines.number, remarks, separator))
                remarks = []
                is_long = any(layout.lists_events and layout.fits(found[-1]) for layout in layouts)
            elif _is_units(cells, found[-1]):
                units = {name: cells[at] for name, at in found[-1].columns.items() if at < len(cells)}
                found[-1].units |= {name: unit for name, unit in units.items() if unit not in ABSENT}
            elif len(filled) == 1 or filled[0].startswith(("==", "# ")) or not _has_numbers(cells):
                remarks.append(separator.join(filled))
            elif is_long:
                found[-1].blocks.append(lines.block(separator))
            else:
                found[-1].add(lines.number, cells)
    except csv.Error as error:
        raise invalid_csv(f"on line {lines.number}", error) from error
    return found
