"""Decides whether the comparisons let a change through the gate."""

from collections.abc import Iterator, Sequence
from dataclasses import replace

from crossprof.analysis import row_names
from crossprof.analysis.caveats import about, listed
from crossprof.analysis.change import Change
from crossprof.analysis.comparison import Comparison
from crossprof.analysis.rows import FRAME
from crossprof.analysis.samples import Sample
from crossprof.model.findings import Finding, Severity, Status, has_errors
from crossprof.model.manifest import EXIT_STATUS

REGRESSION = "regression"
_NEEDS = "It needs two builds that each ran at least twice, on one board and under one profiler."


def gate(comparisons: Sequence[Comparison], samples: Sequence[Sample]) -> tuple[Status, list[Finding]]:
    """Return the gate's status and its reasons. Whatever should have been tested and was not fails it."""
    findings = [finding for comparison in comparisons for finding in _judge(comparison)]
    if not any(map(_tested, comparisons)):
        findings.append(
            Finding(
                "nothing-tested",
                "error",
                "Nothing could be tested, so the gate does not pass.",
                _NEEDS,
                "compare",
            )
        )
    else:
        findings += [_untested(each) for each in comparisons if not _tested(each)]
    statuses = [failure(sample) for sample in samples]
    if has_errors(findings):
        regressed = any(finding.code == REGRESSION for finding in findings)
        statuses.append(Status.REGRESSION if regressed else Status.NOTHING_MEASURED)
    return Status.worst(statuses), findings


def unmeasured(comparisons: Sequence[Comparison], patterns: Sequence[str]) -> Iterator[Finding]:
    """Warn of each entry of `gate` that guards nothing, because it is misspelt or was not measured."""
    for comparison in comparisons:
        metrics = [change.key for change in comparison.changes if change.is_metric]
        if idle := [each for each in patterns if not any(row_names.matches(key, each) for key in metrics)]:
            message = (
                f"`gate` names {listed(map(repr, idle))}, but no such metric was measured in both builds."
            )
            fix = "docs/measures.md lists the built-in metrics, and what each needs."
            yield about(comparison, "gate-not-measured", "warning", message, fix)


def failure(sample: Sample) -> Status:
    """Return the exit status that a sample calls for, which is OK if it has a result."""
    status = EXIT_STATUS[sample.cell.status] if sample.cell else Status.OK
    return status or (Status.OK if sample.usable else Status.NOTHING_MEASURED)


def vanished(comparison: Comparison, severity: Severity) -> Finding:
    message = (
        f"Most of the GPU work of {comparison.baseline.label} is gone, with nothing in its place "
        "and no gain in wall or frame time."
    )
    fix = "Check that the program did not fall back to the CPU, or skip its work."
    return about(comparison, "gpu-work-vanished", severity, message, fix)


def confirm_regressions(
    repeat: Comparison, first: Comparison | None, origin: str
) -> tuple[Comparison, list[Finding]]:
    """Keep a row of a repeated experiment gated only if it was slower in the experiment `origin` too."""
    slower_before = {change.key: change for change in (first.changes if first else ()) if change.regressed}
    slower = {change.key: change for change in repeat.changes if change.regressed}
    findings = []
    if confirmed := [change for key, change in slower.items() if key in slower_before]:
        message = (
            f"{_word(confirmed)} both in experiment {origin} and in this fresh one: "
            f"{_described(repeat, confirmed)}."
        )
        findings.append(about(repeat, "regression-confirmed", "note", message))
    for here, there, where in ((slower_before, slower, origin), (slower, slower_before, "this repeat")):
        if once := [change for key, change in here.items() if key not in there]:
            message = f"{_word(once)} only in {where}, which does not fail the gate: "
            message += f"{_described(repeat, once)}."
            fix = f"`crossprof compare {origin}` shows the first experiment. Lock the clocks if this recurs."
            findings.append(about(repeat, "regression-unconfirmed", "warning", message, fix))
    changes = [
        replace(change, gated=False) if change.regressed and change.key not in slower_before else change
        for change in repeat.changes
    ]
    return replace(repeat, changes=changes), findings


def _tested(comparison: Comparison) -> bool:
    return any(change.gated and change.estimate for change in comparison.changes)


def _untested(comparison: Comparison) -> Finding:
    a, b = comparison.baseline, comparison.candidate
    message = f"{b.label} could not be tested against {a.label}, so the gate does not pass."
    return about(comparison, "nothing-tested", "error", message, _NEEDS)


def _word(regressions: Sequence[Change]) -> str:
    return "Worse" if any(change.is_metric for change in regressions) else "Slower"


def _described(comparison: Comparison, changes: Sequence[Change]) -> str:
    def size(change: Change) -> str:
        if change.ratio:
            return f"{change.ratio - 1:+.1%}"
        if change.is_metric:
            return f"{change.baseline_value:g} to {change.candidate_value:g}"
        return "up from 0" if change.candidate_ns else "down to 0"

    labels = row_names.labels({change.key for change in (*comparison.changes, *changes)}, 60)
    repeated = comparison.frame_range if any(change.key == FRAME for change in changes) else None
    return listed(f"{labels[change.key]} {size(change)}" for change in changes if change is not repeated)


def _judge(comparison: Comparison) -> Iterator[Finding]:
    gated = [change for change in comparison.changes if change.gated]
    if slower := [change for change in gated if change.regressed]:
        message = f"{_word(slower)} than {comparison.baseline.label}: {_described(comparison, slower)}."
        fix = "If that is intended, move the baseline, or list the row under `ignore` in [compare]."
        yield about(comparison, REGRESSION, "error", message, fix)
    if comparison.work_vanished:
        yield vanished(comparison, "error")
    elif unsure := [change for change in gated if change.verdict == "inconclusive" and change.timed]:
        message = f"The gate cannot tell whether these changed: {_described(comparison, unsure)}."
        fix = "Use more --rounds, or steady the board with lock_clocks."
        yield about(comparison, "inconclusive", "warning", message, fix)
