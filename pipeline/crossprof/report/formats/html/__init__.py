"""Writes a report as one self-contained HTML page, which works offline."""

from crossprof.analysis.result import Result
from crossprof.report.content.report import Report
from crossprof.report.formats.html.result_page import result_page


def render(report: Report) -> str:
    subject = report.subject
    if isinstance(subject, Result):
        return result_page(subject)

    from crossprof.report.formats.html.history_page import history_page  # It loads NumPy.

    return history_page(subject.manifests, subject.tracks, subject.findings)
