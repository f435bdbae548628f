"""Sections as Markdown, for a pull request."""

import re
from collections.abc import Iterable, Iterator

from crossprof.model.findings import Finding
from crossprof.report.console.findings import without_repeated_fixes
from crossprof.report.content.report import Report
from crossprof.report.content.sections import Table, printable

_NAME_WIDTH = 80
_MARKUP = re.compile(r"[\\`*\[\]<>|~&#$!]|(?<![^\W_])_|_(?![^\W_])|^[-+=]")


def render(report: Report) -> str:
    findings = report.subject.findings
    blocks = []
    for section in report.sections():
        blocks += [f"### {_text(section.headline)}", *map(_text, section.remarks)]
        for table in section.tables:
            blocks += ["\n".join(_table(table)), _text(table.footer or "")]
    if findings:
        blocks += ["### Findings", "\n".join(map(_finding, without_repeated_fixes(findings)))]
    return "\n\n".join(filter(None, blocks)) + "\n"


def _table(table: Table) -> Iterator[str]:
    def row(cells: Iterable[str]) -> str:
        return f"| {' | '.join(cells)} |"

    noted = any(line.note for line in table.lines)
    yield row(map(_text, [table.heading, *table.columns, *["notes"] * noted]))
    yield row(":--" if left else "--:" for left in [True, *table.left_aligned, *[True] * noted])
    for line, label in zip(table.lines, table.labels(_NAME_WIDTH), strict=True):
        cells = [_text(cell) for cell in (*line.cells, *[line.note] * noted)]
        bold = [
            f"**{cell}**" if cell == line.tone and cell in ("slower", "faster") else cell for cell in cells
        ]
        yield row([_code(label).replace("|", "\\|"), *bold])


def _finding(finding: Finding) -> str:
    first, _, quoted = finding.message.partition("\n")
    places = ", ".join(_code(printable(place)) for place in (finding.board, finding.build) if place)
    words = [f"- **{finding.severity}**", _code(finding.code), places and f"({places})", _text(first)]
    if finding.fix:
        words.append(f"Fix: {_text(finding.fix)}")
    item = " ".join(filter(None, words))
    if not quoted:
        return item
    fence = _fence(quoted, 3)
    return "\n  ".join([item, fence, *map(printable, quoted.splitlines()), fence])


def _text(text: str) -> str:
    return _MARKUP.sub(r"\\\g<0>", printable(text))


def _code(text: str) -> str:
    fence, padding = _fence(text, 1), " " * ("`" in text)
    return f"{fence}{padding}{text}{padding}{fence}"


def _fence(text: str, least: int) -> str:
    return "`" * max([least, *(len(run) + 1 for run in re.findall("`+", text))])
