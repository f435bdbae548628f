"""A `Format` recognises and loads an `InputFile`. All formats share its views, so that it is parsed once."""

import re
from collections.abc import Callable, Sequence
from copy import copy
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path

from crossprof.profilers.contents import Contents
from crossprof.profilers.parsing import logs, sqlite
from crossprof.profilers.parsing.csv_layout import CsvLayout
from crossprof.profilers.parsing.csv_split import find_tables
from crossprof.profilers.parsing.csv_table import CsvTable
from crossprof.profilers.reading import Request, Unreadable

MAX_TEXT_BYTES = 64 << 20

_COLOUR_CODE = re.compile(r"\x1b\[[0-9;?]*[A-Za-z]")
# UTF-16 and UTF-32 start with a byte order mark, or else show as zeros between the letters.
_WIDE_ENCODINGS = {
    "UTF-32": re.compile(rb"\xff\xfe\0\0|\0\0\xfe\xff"),
    "UTF-16": re.compile(rb"\xff\xfe|\xfe\xff|\0?(?:[\t-~]\0){8}"),
}


class InputFile:
    def __init__(self, path: Path, layouts: Sequence[CsvLayout]) -> None:
        path, run = logs.chosen_run(path)
        if path.exists() and not path.is_file():
            fix = "Save the profiler's output to a file, and give its path."
            raise Unreadable("is not a regular file", fix)
        self.path = path
        self.layouts = layouts  # those of every CSV format
        with path.open("rb") as file:
            self.head = file.read(100)
        self._pages: dict[Callable[[str], list[CsvTable]], InputFile] = {}
        if run is not None:
            self.text = logs.one_run(self.text, run)

    @property
    def is_database(self) -> bool:
        return self.head.startswith(sqlite.MAGIC)

    @property
    def wide_encoding(self) -> str | None:
        return next((name for name, sign in _WIDE_ENCODINGS.items() if sign.match(self.head)), None)

    @property
    def is_too_large_for_text(self) -> bool:
        return self.path.stat().st_size > MAX_TEXT_BYTES

    @cached_property
    def database_tables(self) -> set[str]:
        if not self.is_database:
            return set()
        with sqlite.open_database(self.path) as database:
            return database.tables

    @cached_property
    def text(self) -> str:
        """The file's text, without what a terminal or a web page adds. It is empty unless it can be read."""
        if self.is_database or self.wide_encoding or self.is_too_large_for_text:
            return ""
        text = self.path.read_text(encoding="utf-8-sig", errors="replace")
        return _COLOUR_CODE.sub("", text).replace("\0", "").replace("\xa0", " ")

    @cached_property
    def csv_tables(self) -> list[CsvTable]:
        return find_tables(self.text, self.layouts)

    def with_tables(self, find: Callable[[str], list[CsvTable]]) -> "InputFile":
        """Return this file as if the tables that `find` cuts out of its text were CSV."""
        if find not in self._pages:
            tables = find(self.text)
            self._pages[find] = copy(self)
            self._pages[find].csv_tables = tables
        return self._pages[find]


@dataclass(frozen=True)
class Format:
    tool: str  # the program that writes it, for the message about a file that no format matches
    matches: Callable[[InputFile], bool]
    load: Callable[[InputFile, Request], Contents]  # it may leave out what the request does not need
    layout: CsvLayout | None = None


def csv_format(tool: str, load: Callable[[Sequence[CsvTable]], Contents], layout: CsvLayout) -> Format:
    """Return the format of a file that has CSV tables of this layout. `load` is given those tables."""

    def tables(file: InputFile) -> list[CsvTable]:
        return [table for table in file.csv_tables if layout.fits(table)]

    return Format(tool, lambda file: bool(tables(file)), lambda file, _: load(tables(file)), layout)
