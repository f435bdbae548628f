"""These functions help to turn a page that is laid out for people into the tables of the same CSV report."""

import re
from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace

from crossprof.model.findings import Finding
from crossprof.profilers.contents import Contents
from crossprof.profilers.parsing.csv_table import CsvTable
from crossprof.profilers.parsing.input_file import Format, InputFile
from crossprof.profilers.reading import Request, Unreadable

Span = tuple[int, int]

_RULE = re.compile(r"[ +]*--[-+ ]*")
_GAP = re.compile(r"  +")


def text_format(
    csv: Format,
    find_tables: Callable[[str], list[CsvTable]],
    limits: Callable[[Sequence[CsvTable]], tuple[Finding, ...]] = lambda _: (),
) -> Format:
    """Return the format of a page that `csv` can load, once `find_tables` has cut it into cells.

    `limits` says what the page has lost by being printed for people.
    """

    def load(file: InputFile, request: Request) -> Contents:
        page = file.with_tables(find_tables)
        contents = csv.load(page, request)
        read = [table for table in page.csv_tables if csv.layout and csv.layout.fits(table)]
        return replace(contents, findings=(*contents.findings, *limits(read)))

    return Format(csv.tool, lambda file: csv.matches(file.with_tables(find_tables)), load)


def filled_lines(text: str) -> Iterator[tuple[int, str]]:
    """Yield each line that is not blank, with its number. Pasting adds and removes blank lines freely."""
    for number, line in enumerate(text.split("\n"), 1):
        if line := line.rstrip():
            yield number, line.expandtabs()


def rule_spans(line: str) -> list[Span]:
    """Return where each column starts and ends, if the line is a row of dashes."""
    return [dashes.span() for dashes in re.finditer("-+", line)] if _RULE.fullmatch(line) else []


def cells_under(line: str, spans: Sequence[Span]) -> list[str] | None:
    """Return a line's cells, some of which may be empty, or None unless it keeps to these columns."""
    starts, ends = zip(*spans, strict=True)
    if any(line[end:start].strip(" |") for end, start in zip((0, *ends), starts, strict=False)):
        return None
    return [*(line[start:end].strip() for start, end in spans[:-1]), line[starts[-1] :].strip(" |")]


def spaced_cells(line: str, most: int = 0) -> list[str]:
    """Return the cells that two spaces part. The last of `most` cells keeps its own spaces."""
    return _GAP.split(line.strip(), maxsplit=max(most - 1, 0))


def broken_row(line: int) -> Unreadable:
    fix = "Give the profiler's own output: a terminal cuts or wraps long lines, so redirect it to a file."
    return Unreadable(f"has a table that is cut short or wrapped on line {line}", fix)
