"""What a report says, apart from its looks. The terminal, Markdown and HTML all draw these."""

from collections.abc import Sequence
from dataclasses import dataclass

from crossprof.analysis.names import labels
from crossprof.analysis.rows import Key

_WORD_COLUMNS = ("verdict", "status", "commit", "what", "trend")
BARS = "▁▂▃▄▅▆▇█"


@dataclass(frozen=True)
class Line:
    name: Key | str  # a row of the table, or anything else
    cells: Sequence[str]
    note: str | None = None
    tone: str | None = None  # a verdict, which colours the line


@dataclass(frozen=True)
class Sheet:
    heading: str  # of the column of names
    columns: Sequence[str]
    lines: Sequence[Line]
    footer: str | None = None
    mixed: bool = False  # the heading does not tell the rows' kind, so their labels do

    @property
    def left_aligned(self) -> list[bool]:
        return [column in _WORD_COLUMNS for column in self.columns]

    def labels(self, width: int) -> list[str]:
        keys = [line.name for line in self.lines if isinstance(line.name, tuple)]
        short = labels(keys, width - len(" (memcpy)") * self.mixed)
        for key in short:
            if self.mixed and key[0] not in ("total", "kernel") and not key[1].startswith(key[0]):
                short[key] += f" ({key[0]})"
        return [
            printable(short[line.name] if isinstance(line.name, tuple) else line.name) for line in self.lines
        ]


@dataclass(frozen=True)
class Section:
    title: str
    remarks: Sequence[str] = ()
    sheets: Sequence[Sheet] = ()
    tone: str | None = None


def printable(text: str) -> str:
    """A program chooses its own names, and they must not drive a terminal or break a line."""
    return "".join(each if each.isprintable() else ascii(each)[1:-1] for each in text)
