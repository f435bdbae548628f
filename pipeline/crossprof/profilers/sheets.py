"""The tables in a CSV file, among a program's own output and after a spreadsheet has saved it again."""

import csv
import re
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from itertools import chain

from crossprof.profilers.numbers import decimal_marks, in_base_unit, meanings
from crossprof.profilers.reading import Unreadable

_HEADING = re.compile(r"(.*?)\s*(?:[(:]([^():]*)\)?)?")
# Every table of the three profilers has one of these columns, including those that we do not read.
_LABELS = {"name", "range", "operation", "kernel", "kernel name", "count", "nvtx range"}
_ABSENT = {"", "-", "n/a", "na", "nan", "null"}
_AS_WRITTEN = "Give the file as the profiler wrote it, with LC_ALL=C set."


def heading(cell: str) -> tuple[str, str]:
    """A column's name, folded, and its unit: `total time` and `ns`, of `Total Time (ns)`."""
    match = _HEADING.fullmatch(" ".join(cell.split()))
    assert match
    return match[1].casefold(), match[2] or ""


@dataclass
class Sheet:
    """One table. Cells are found by the folded name of their column."""

    header: Sequence[str]
    remarks: Sequence[str] = ()  # the lines between the table before and this one
    separator: str = ","
    units: dict[str, str] = field(default_factory=dict)
    rows: list["Row"] = field(default_factory=list)
    columns: dict[str, int] = field(default_factory=dict)

    def __post_init__(self) -> None:
        for index, (name, unit) in enumerate(map(heading, self.header)):
            column = f"{name} %" if unit == "%" else name  # nvprof has both Time(%) and Time
            self.columns.setdefault(column, index)
            self.units.setdefault(column, unit)

    def has(self, *columns: str) -> bool:
        return all(column in self.columns for column in columns)

    def add(self, line: int, cells: Sequence[str]) -> None:
        self.rows.append(Row(self, line, cells))

    @cached_property
    def marks(self) -> set[str]:
        """The decimal marks in use. A compute capability has its point in every locale."""
        version = self.columns.get("cc")
        return decimal_marks(
            {cell for row in self.rows for at, cell in enumerate(row.cells) if at != version}
        )


@dataclass(frozen=True, slots=True)
class Row:
    sheet: Sheet
    line: int
    cells: Sequence[str]

    def text(self, *columns: str) -> str:
        """The cell in the first of these columns that the table has."""
        index = self.sheet.columns.get(self._column(columns), len(self.cells))
        return self.cells[index] if index < len(self.cells) else ""

    def required(self, *columns: str) -> str:
        if not (text := self.text(*columns)):
            raise self.fault(f"has nothing under {self._column(columns)!r}")
        return text

    def measure(self, *columns: str, unit: str = "") -> tuple[float | None, str]:
        """A number in its base unit, or None if the cell holds none. `unit` serves if the file names none."""
        text = self.text(*columns)
        values, own_unit = meanings(text)
        value = self._choose(text, values) if values else None
        scaled, base = in_base_unit(
            value or 0.0, own_unit or self.sheet.units.get(self._column(columns)) or unit
        )
        return None if value is None else scaled, base

    def amount(self, *columns: str, unit: str = "", of: str = "") -> float | None:
        """As `measure`, where a cell must be empty or hold an amount `of` this base unit."""
        if (text := self.text(*columns)).casefold() in _ABSENT:
            return None
        value, base = self.measure(*columns, unit=unit)
        if value is None or not 0 <= value < 2**63:
            raise self.fault(f"has {text!r} under {self._column(columns)!r}, where a number belongs")
        if base != of:
            raise self.fault(f"has {text!r} under {self._column(columns)!r} in {base or 'no unit'}")
        return value

    def time(self, *columns: str, unit: str = "") -> float | None:
        return self.amount(*columns, unit=unit, of="ns")

    def count(self, *columns: str) -> int:
        value = self.amount(*columns)
        if value is None or not value.is_integer():
            raise self.fault(
                f"has {self.text(*columns)!r} under {self._column(columns)!r}, not a whole number"
            )
        return int(value)

    def fault(self, cause: str) -> Unreadable:
        return Unreadable(f"{cause} on line {self.line}", _AS_WRITTEN)

    def _column(self, names: Sequence[str]) -> str:
        return next((name for name in names if name in self.sheet.columns), names[0])

    def _choose(self, text: str, values: dict[str, float]) -> float:
        if len(set(values.values())) == 1:
            return min(values.values())
        # No profiler prints three decimals after a comma in a file that commas separate.
        marks = self.sheet.marks or ({"."} if self.sheet.separator == "," and "," in text else set())
        if len(marks) == 1:
            return values[min(marks)]
        raise Unreadable(
            f"has {text!r} on line {self.line}, which could be {values['.']:g} or {values[',']:g}",
            _AS_WRITTEN,
            "ambiguous-number",
        )


def sheets(lines: Iterable[str], is_known: Callable[[Sheet], bool]) -> list[Sheet]:
    """Every table from the first known header on, which decides the separator. Programs print tables too."""
    remaining = iter(lines)
    remarks: list[str] = []
    for number, line in enumerate(remaining):
        for separator in ",;\t":
            cells = [cell.strip(' "') for cell in line.split(separator)]
            if _is_header(cells) and is_known(Sheet(cells)):
                return _tables(chain([line], remaining), separator, number, remarks)
        remarks.append(line)
    return []


def _has_numbers(cells: Sequence[str]) -> bool:
    return any(cell[:1].isdigit() for cell in cells)


def _is_words(cells: Sequence[str]) -> bool:
    return sum(map(bool, cells)) > 2 and not _has_numbers(cells) and not cells[0].startswith("==")


def _is_header(cells: Sequence[str]) -> bool:
    return _is_words(cells) and any(cell.casefold() in _LABELS for cell in cells)


def _tables(lines: Iterator[str], separator: str, offset: int, remarks: list[str]) -> list[Sheet]:
    found: list[Sheet] = []
    reader = csv.reader(lines, delimiter=separator, skipinitialspace=True, strict=True)
    try:
        for raw in reader:
            cells = [cell.strip() for cell in raw]
            filled = [cell for cell in cells if cell]
            if not filled:
                continue
            # After a remark, a row of words heads a table even if we do not know its columns.
            if _is_header(cells) or (remarks and found[-1].rows and _is_words(cells)):
                found.append(Sheet(cells, remarks, separator))
                remarks = []
            elif not _has_numbers(cells) and not found[-1].rows and (len(filled) > 1 or not cells[0]):
                units = {name: cells[at] for name, at in found[-1].columns.items() if at < len(cells)}
                found[-1].units |= {name: unit for name, unit in units.items() if unit}
            elif len(filled) == 1 or filled[0].startswith(("==", "# ")) or not _has_numbers(cells):
                remarks.append(separator.join(filled))
            else:
                found[-1].add(offset + reader.line_num, cells)
    except csv.Error as error:
        raise Unreadable(
            f"is not valid CSV on line {offset + reader.line_num}: {error}", _AS_WRITTEN
        ) from error
    return found
