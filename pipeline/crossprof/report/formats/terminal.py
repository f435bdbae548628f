"""Sections on a terminal."""

import textwrap
from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

from rich.cells import cell_len
from rich.console import Console, ConsoleOptions, RenderResult
from rich.text import Text

from crossprof.model.kernel_names import function_name
from crossprof.report.content.sections import BARS, Section, Sheet, printable

_COLOURS = {"slower": "red", "faster": "green", "inconclusive": "yellow", "added": "cyan", "removed": "cyan"}
_PLAIN_BARS = str.maketrans(BARS, "_.-:=+*#")
_GAP = "  "
_INDENT = "    "
_WIDEST = 120  # beyond it, the eye loses the line between a name and its numbers
_NARROWEST_NAME = 11
_SHORTEST_CUT = 36  # less of a name says too little


@dataclass(frozen=True)
class Page:
    sections: Sequence[Section]

    def __rich_console__(self, console: Console, options: ConsoleOptions) -> RenderResult:
        width = max(min(options.max_width, _WIDEST), 40)
        for index, section in enumerate(self.sections):
            if index:
                yield Text()
            for line in _section(section, width):
                line.plain = line.plain.translate(_PLAIN_BARS if options.ascii_only else {})
                yield line


def _section(section: Section, width: int) -> Iterator[Text]:
    style = f"bold {_COLOURS.get(section.tone or '', '')}"
    if section.answer and len(section.headline) > width:
        yield from (_paragraph(f"{section.title}:", width, "bold"), _paragraph(section.answer, width, style))
    else:
        yield _paragraph(section.headline, width, style)
    yield from (_paragraph(remark, width) for remark in section.remarks)
    # The sheets' figures start in one column, unless a sheet has longer names and the room for them.
    labels = [_labels(sheet, width) for sheet in section.sheets]
    needs = [_name_width(sheet, names, width) for sheet, names in zip(section.sheets, labels, strict=True)]
    shared = min([max(needs, default=0), *(_room(sheet, width) for sheet in section.sheets)])
    for sheet, names, need in zip(section.sheets, labels, needs, strict=True):
        yield Text()
        yield from _draw(sheet, names, width, max(shared, need))


def _paragraph(text: str, width: int, style: str = "", indent: str = "") -> Text:
    lines = textwrap.fill(
        printable(text), width, initial_indent=indent, subsequent_indent=indent, break_on_hyphens=False
    )
    return Text(lines, style)


def _widths(sheet: Sheet) -> list[int]:
    rows = (sheet.columns, *(line.cells for line in sheet.lines))
    return [max(cell_len(printable(cell)) for cell in column) for column in zip(*rows, strict=True)]


def _room(sheet: Sheet, width: int) -> int:
    """What the figures leave for the names."""
    return max(width - sum(size + len(_GAP) for size in _widths(sheet)), _NARROWEST_NAME)


def _name_width(sheet: Sheet, labels: Sequence[str], width: int) -> int:
    room = _room(sheet, width)
    return max((size for size in map(cell_len, labels) if size <= room), default=room)


def _labels(sheet: Sheet, width: int) -> list[str]:
    """The heading and the names. Template arguments are cut to fit, unless they tell kernels apart."""
    short, long = sheet.labels(max(_room(sheet, width), _SHORTEST_CUT)), sheet.labels(width)
    functions = Counter(function_name(name) for kind, name in sheet.keys if kind == "kernel")
    lone = {key for key in sheet.keys if key[0] == "kernel" and functions[function_name(key[1])] == 1}
    chosen = (
        cut if line.name in lone and "<" in cut else whole
        for line, cut, whole in zip(sheet.lines, short, long, strict=True)
    )
    return [sheet.heading, *chosen]


def _notes(notes: Sequence[str], width: int) -> Iterator[Text]:
    """Lines break between notes where they can."""
    lines: list[str] = []
    for note in notes:
        if lines and len(f"{_INDENT}{lines[-1]}; {note}") <= width:
            lines[-1] += f"; {note}"
        else:
            lines.append(note)
    return (_paragraph(line, width, "dim", _INDENT) for line in lines)


def _draw(sheet: Sheet, names: Sequence[str], width: int, room: int) -> Iterator[Text]:
    """A name too long for its column takes a line of its own, which a table of rich's cannot do."""
    (heading, *labels), widths = names, _widths(sheet)

    def line(label: str, cells: Sequence[str], style: str, cell_style: str) -> Iterator[Text]:
        if cell_len(label) > room:
            yield Text(label, style)
            label = ""
        text = Text.assemble((label + " " * (room - cell_len(label)), style))
        for cell, size, left in zip(map(printable, cells), widths, sheet.left_aligned, strict=True):
            padding = " " * (size - cell_len(cell))
            text.append(_GAP + (cell + padding if left else padding + cell), cell_style)
        text.rstrip()
        yield text

    yield from line(printable(heading), sheet.columns, "bold", "bold")
    for each, label in zip(sheet.lines, labels, strict=True):
        yield from line(label, each.cells, "", _COLOURS.get(each.tone or "", ""))
        yield from _notes(each.notes, width)
    if sheet.footer:
        yield _paragraph(sheet.footer, width, "dim")
