"""Measures the working tree against a pinned baseline, unattended, and tests a regression a second time."""

from collections.abc import Sequence

from crossprof.analysis.result import Result
from crossprof.build.source.refs import resolve
from crossprof.experiment.planning.plan import freeze
from crossprof.experiment.planning.variants import PlannedBuild
from crossprof.experiment.run import run
from crossprof.model.config import Project
from crossprof.model.events import Notify, Progress, Question
from crossprof.model.findings import Status, UsageError
from crossprof.store import Store
from crossprof.workflows.evaluate import evaluate


def run_nightly(
    project: Project, store: Store, notify: Notify, *, boards: Sequence[str], label: str | None
) -> Result:
    """Return the gated result. A regression is measured again, and fails only if it shows both times."""

    def unattended(event: Progress | Question) -> str | None:
        """Pass progress on and leave questions unanswered, since nobody is there."""
        return notify(event) if isinstance(event, Progress) else None

    baseline = project.config.nightly.baseline
    if baseline is None:
        fix = 'Pin a git ref: baseline = "v1.0" under [nightly].'
        raise UsageError("no-baseline", "There is no baseline to measure against.", fix, stage="configure")
    builds = {
        "baseline": PlannedBuild(ref=resolve(project, baseline)),
        "candidate": PlannedBuild(baseline="baseline"),
    }
    plan = freeze(project, store, builds, command="nightly", boards=boards, label=label)
    result = evaluate(run(plan, unattended), store, gate=True)
    if result.status is not Status.REGRESSION:
        return result

    notify(Progress("compare", "something is slower; testing that again with a fresh experiment"))
    return evaluate(run(plan.confirmation(), unattended), store, gate=True)
