"""`nightly`: the unattended run, which gates on a pinned baseline and always leaves its reports."""

from pathlib import Path
from typing import TYPE_CHECKING, Annotated

from crossprof.commands.options import Boards, ConfigFile, Label, Option, StoreFolder
from crossprof.model.events import Notify, Progress, Question
from crossprof.model.findings import Failure, Finding, Status, UsageError
from crossprof.report.document import Document, Format

if TYPE_CHECKING:
    from crossprof.model.config import Project
    from crossprof.store import Store

FORMATS = ("csv", "markdown", "html", "junit")

_REPORTS: dict[Format, str] = {
    "json": "report.json",
    "junit": "junit.xml",
    "markdown": "report.md",
    "html": "report.html",
}


def nightly(
    notify: Notify,
    board: Boards = (),
    rounds: Annotated[int | None, Option("How many times to run each build. Default: 20.")] = None,
    label: Label = None,
    reports: Annotated[Path, Option("The folder for the reports. Default: crossprof-reports.")] = Path(
        "crossprof-reports"
    ),
    config: ConfigFile = None,
    store: StoreFolder = None,
) -> Document:
    """Unattended: profile against the baseline, gate, and write the reports."""
    from crossprof.commands.results import failure_document
    from crossprof.model.config import load
    from crossprof.store import Store

    def unattended(event: Progress | Question) -> str | None:
        return notify(event) if isinstance(event, Progress) else None

    _clear(reports)
    try:
        project = load(config)
        project = project.override(
            profile=project.config.profile.override(
                rounds=project.config.nightly.rounds if rounds is None else rounds
            )
        )
        document = _measure(project, Store(project.store_folder(store)), board, label, unattended)
    except Failure as failure:
        document = failure_document(failure.findings, failure.status)
    except KeyboardInterrupt:  # SIGTERM too, as when a CI job is cancelled or runs out of time
        _write(
            failure_document([Finding("interrupted", "error", "Interrupted.")], Status.INTERRUPTED), reports
        )
        raise
    _write(document, reports)
    return document


def _measure(
    project: "Project", store: "Store", boards: Boards, label: str | None, notify: Notify
) -> Document:
    from crossprof.build.source.refs import resolve
    from crossprof.commands.results import experiment_document
    from crossprof.experiment.planning.plan import freeze
    from crossprof.experiment.planning.variants import PlannedBuild
    from crossprof.experiment.run import run

    baseline = project.config.nightly.baseline
    if baseline is None:
        fix = 'Pin a git ref: baseline = "v1.0" under [nightly].'
        raise UsageError("no-baseline", "There is no baseline to measure against.", fix, stage="configure")
    builds = {
        "baseline": PlannedBuild(ref=resolve(project, baseline)),
        "candidate": PlannedBuild(baseline="baseline"),
    }
    plan = freeze(project, store, builds, command="nightly", boards=boards, label=label)
    original = experiment_document(store, run(plan, notify), gate=True)
    if original.status is not Status.REGRESSION:
        return original

    notify(Progress("compare", "something is slower; testing that again with a fresh experiment"))
    return experiment_document(store, run(plan.confirmation(), notify), gate=True)


def _clear(folder: Path) -> None:
    """Last night's reports must never pass for tonight's."""
    if not folder.exists():
        folder.mkdir(parents=True)
        (folder / ".gitignore").write_text("*\n")
    for name in _REPORTS.values():
        (folder / name).unlink(missing_ok=True)


def _write(document: Document, folder: Path) -> None:
    for format, name in _REPORTS.items():
        view = document.json if format == "json" else document.views[format]
        (folder / name).write_text(str(view()), encoding="utf-8", errors="replace")
