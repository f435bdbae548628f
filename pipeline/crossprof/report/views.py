"""A result in every format. Each view loads its libraries only if it is asked for."""

from collections.abc import Callable, Mapping, Sequence
from typing import TYPE_CHECKING, Any

from crossprof.analysis.result import Result
from crossprof.model.findings import Finding
from crossprof.report.content import records
from crossprof.report.content.sections import Section
from crossprof.report.document import Document, Format

if TYPE_CHECKING:
    from rich.console import RenderableType


def document(
    result: Result, fields: Mapping[str, Any], sections: Callable[[], Sequence[Section]]
) -> Document:
    def html() -> str:
        from crossprof.report.formats.html import result_page

        return result_page(result)

    def junit() -> str:
        from crossprof.report.formats.junit import junit

        return junit(result)

    def csv() -> str:
        return records.as_csv(records.changes(result.comparisons) or records.rows(result.samples))

    views = {**text_views(sections, result.findings), "csv": csv, "html": html, "junit": junit}
    return Document(result.findings, result.status, fields, views)


def text_views(
    sections: Callable[[], Sequence[Section]], findings: Sequence[Finding]
) -> dict[Format, Callable[[], "RenderableType"]]:
    def table() -> "RenderableType":
        from crossprof.report.formats.terminal import Page

        return Page(sections())

    def markdown() -> str:
        from crossprof.report.formats.markdown import markdown

        return markdown(sections(), findings)

    return {"table": table, "markdown": markdown}
