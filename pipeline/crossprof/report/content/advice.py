"""Words where one build's time went in a line, with the advice under it."""

from collections import Counter

from crossprof.analysis.row_names import label
from crossprof.analysis.samples import Sample
from crossprof.model.table import HOST_CODE, PROFILER_OVERHEAD, UNKNOWN_CAUSE
from crossprof.report.advice.evidence import Evidence
from crossprof.report.advice.rules import advise
from crossprof.report.content import figures
from crossprof.report.content.sections import Section


def section(sample: Sample, *, limit: int | None = 3) -> Section | None:
    """Show the best `limit` pieces of advice. Return None if the sample tells nothing of where time went."""
    evidence, pieces = Evidence(sample), advise([sample])
    if not (sample.usable and (pieces or evidence.idle)):
        return None
    remarks = []
    if sample.cell:
        remarks.append(f"This is {sample.label} on {sample.board}.")
    if limit and len(pieces) > limit:
        remarks.append(f"These are the top {limit} of {len(pieces)}. --format json has all the advice.")
    return Section("Where the time went", remarks, answer=_answer(evidence), advice=pieces[:limit])


def _answer(evidence: Evidence) -> str:
    span = evidence.span_ns
    if not evidence.idle:
        parts = evidence.rows("kernel", "graph") or evidence.rows("layer")
        top = max(parts, key=lambda row: row.total_ns or 0, default=None)
        if top is None:
            return f"{figures.duration(span)} of copies"
        share = figures.percent(evidence.sample.share(top))
        return f"the costliest {top.kind}, {label(top.key)}, takes {share}"
    answer = f"the GPU worked {figures.percent(evidence.busy_ns / span)} of {figures.duration(span)}"
    idle_ns = span - evidence.busy_ns
    if not evidence.matters(idle_ns):
        return answer
    causes: Counter[str] = Counter()
    for row in evidence.idle:
        causes[HOST_CODE if row.name.startswith(HOST_CODE) else row.name] += round(row.total_ns or 0)
    ((cause, ns),) = causes.most_common(1)
    if cause == UNKNOWN_CAUSE:
        return f"{answer}; the capture has no CUDA calls that explain {figures.percent(ns / span)}"
    if cause != PROFILER_OVERHEAD and sum(row.recurring_ns or 0 for row in evidence.idle) < idle_ns / 2:
        return f"{answer}; most of the rest is one-off, such as start-up"
    return f"{answer}, and waited {figures.percent(ns / span)} for {cause}"
