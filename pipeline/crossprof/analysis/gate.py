"""The gate: whether a comparison lets a change through."""

from collections.abc import Iterator, Sequence

from crossprof.analysis import names
from crossprof.analysis.caveats import about, listed
from crossprof.analysis.comparison import Change, Comparison
from crossprof.analysis.samples import Sample
from crossprof.findings import Finding, Severity, Status, has_errors
from crossprof.manifest import EXIT_STATUS

REGRESSION = "regression"


def gate(comparisons: Sequence[Comparison], samples: Sequence[Sample]) -> tuple[Status, list[Finding]]:
    """Whatever should have been tested and was not is no pass."""
    findings = [finding for comparison in comparisons for finding in _judge(comparison)]
    if not any(map(_tested, comparisons)):
        findings.append(
            Finding(
                "nothing-tested",
                "error",
                "Nothing could be tested, so the gate does not pass.",
                "It needs two builds that each ran at least twice, on one board and under one profiler.",
                "compare",
            )
        )
    statuses = [failure(sample) for sample in samples]
    if has_errors(findings):
        regressed = any(finding.code == REGRESSION for finding in findings)
        statuses.append(Status.REGRESSION if regressed else Status.NOTHING_MEASURED)
    return Status.worst(statuses), findings


def failure(sample: Sample) -> Status:
    status = EXIT_STATUS[sample.cell.status] if sample.cell else Status.OK
    return status or (Status.OK if sample.usable else Status.NOTHING_MEASURED)


def vanished(comparison: Comparison, severity: Severity) -> Finding:
    message = (
        f"Most of the GPU work of {comparison.baseline.label} is gone, with nothing in its place "
        "and no gain in wall or frame time."
    )
    fix = "Check that the program did not fall back to the CPU, or skip its work."
    return about(comparison, "gpu-work-vanished", severity, message, fix)


def _tested(comparison: Comparison) -> bool:
    return any(change.gated and change.estimate for change in comparison.changes)


def _judge(comparison: Comparison) -> Iterator[Finding]:
    gated = [change for change in comparison.changes if change.gated]
    labels = names.labels((change.key for change in gated), 60)

    def told(changes: list[Change]) -> str:
        return listed(f"{labels[change.key]} {change.ratio - 1:+.1%}" for change in changes if change.ratio)

    if slower := [change for change in gated if change.verdict == "slower"]:
        message = f"Slower than {comparison.baseline.label}: {told(slower)}."
        fix = "If that is intended, move the baseline, or list the row under `ignore` in [compare]."
        yield about(comparison, REGRESSION, "error", message, fix)
    if comparison.work_vanished:
        yield vanished(comparison, "error")
    if unsure := [change for change in gated if change.verdict == "inconclusive" and change.ratio]:
        message = f"The gate cannot tell whether these changed: {told(unsure)}."
        fix = "Use more --rounds, or steady the board with lock_clocks."
        yield about(comparison, "inconclusive", "warning", message, fix)
