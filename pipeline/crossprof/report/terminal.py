"""Sections on a terminal."""

import textwrap
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

from rich.cells import cell_len
from rich.console import Console, ConsoleOptions, RenderResult
from rich.text import Text

from crossprof.report.sheets import BARS, Section, Sheet, printable

_COLOURS = {"slower": "red", "faster": "green", "inconclusive": "yellow", "added": "cyan", "removed": "cyan"}
_PLAIN_BARS = str.maketrans(BARS, "_.-:=+*#")
_GAP = "  "
_WIDEST = 120  # beyond it, the eye loses the line between a name and its numbers
_NARROWEST_NAME = 8


@dataclass(frozen=True)
class Page:
    sections: Sequence[Section]

    def __rich_console__(self, console: Console, options: ConsoleOptions) -> RenderResult:
        width = max(min(options.max_width, _WIDEST), 40)
        for index, section in enumerate(self.sections):
            if index:
                yield Text()
            yield _paragraph(section.title, width, f"bold {_COLOURS.get(section.tone or '', '')}")
            yield from (_paragraph(remark, width) for remark in section.remarks)
            for sheet in section.sheets:
                yield Text()
                for line in _draw(sheet, width):
                    line.plain = line.plain.translate(_PLAIN_BARS if options.ascii_only else {})
                    yield line


def _paragraph(text: str, width: int, style: str = "", indent: str = "") -> Text:
    lines = textwrap.fill(
        printable(text), width, initial_indent=indent, subsequent_indent=indent, break_on_hyphens=False
    )
    return Text(lines, style)


def _draw(sheet: Sheet, width: int) -> Iterator[Text]:
    """A name too long for its column takes a line of its own, which a table of rich's cannot do."""
    rows = [list(map(printable, cells)) for cells in (sheet.columns, *(line.cells for line in sheet.lines))]
    widths = [max(map(cell_len, column)) for column in zip(*rows, strict=True)]
    labels = sheet.labels(width)
    spare = max(width - sum(widths) - len(_GAP) * len(widths), _NARROWEST_NAME)
    room = min(spare, max(cell_len(label) for label in (sheet.heading, *labels)))

    def line(label: str, cells: list[str], style: str, cell_style: str) -> Iterator[Text]:
        if cell_len(label) > room:
            yield Text(label, style)
            label = ""
        text = Text.assemble((label + " " * (room - cell_len(label)), style))
        for cell, size, left in zip(cells, widths, sheet.left_aligned, strict=True):
            padding = " " * (size - cell_len(cell))
            text.append(_GAP + (cell + padding if left else padding + cell), cell_style)
        text.rstrip()
        yield text

    yield from line(sheet.heading, rows[0], "bold", "bold")
    for each, label, cells in zip(sheet.lines, labels, rows[1:], strict=True):
        yield from line(label, cells, "", _COLOURS.get(each.tone or "", ""))
        if each.note:
            yield _paragraph(each.note, width, "dim", indent="    ")
    if sheet.footer:
        yield _paragraph(sheet.footer, width, "dim")
