"""Keeps a folder with one result's report in each format, as `nightly` leaves it for CI."""

from pathlib import Path

from crossprof.report.document import Document
from crossprof.report.formats.registry import FORMATS

_JSON_FILE = "report.json"
_FILES = {each.name: each.file_name for each in FORMATS if each.file_name}


def clear_reports(folder: Path) -> None:
    """Make the folder, or remove the reports in it. Last night's must never pass for tonight's."""
    if not folder.exists():
        folder.mkdir(parents=True)
        (folder / ".gitignore").write_text("*\n")
    for name in (_JSON_FILE, *_FILES.values()):
        (folder / name).unlink(missing_ok=True)


def write_reports(document: Document, folder: Path) -> None:
    (folder / _JSON_FILE).write_text(document.json(), encoding="utf-8", errors="replace")
    for format, name in _FILES.items():
        (folder / name).write_text(str(document.views[format]()), encoding="utf-8", errors="replace")
