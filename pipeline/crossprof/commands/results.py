"""What `profile`, `demo` and `nightly` show of an experiment, and the options that shape a result."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import replace
from functools import partial
from typing import TYPE_CHECKING, Annotated

from crossprof.commands.options import Option
from crossprof.model.findings import Finding, Status, UsageError
from crossprof.report.document import Document

if TYPE_CHECKING:
    from crossprof.analysis.comparison import Comparison
    from crossprof.analysis.samples import Sample
    from crossprof.store import Experiment, Store

FORMATS = ("csv", "markdown", "html", "junit")

Gate = Annotated[bool, Option("Exit 3 if anything that matters is slower, and 7 if nothing could be tested.")]
Per = Annotated[str | None, Option("Compare time per `call`, or per count of this NVTX range or kernel.")]
Frame = Annotated[str | None, Option("For files: the NVTX range, or the kernel, that marks each frame.")]
Skip = Annotated[int, Option("For files: set aside everything before this frame as start-up.")]


def failure_document(findings: Sequence[Finding], status: Status) -> Document:
    """Every view of a job that failed before it had an experiment."""
    from crossprof.analysis.result import Result
    from crossprof.report import views
    from crossprof.report.content.sections import Section

    return views.document(Result([], findings, status), {}, lambda: [Section("Nothing was measured")])


def experiment_document(
    store: Store, experiment: Experiment, *, gate: bool, per: str | None = None
) -> Document:
    """A repeat is judged together with the experiment that it confirms."""
    from crossprof.analysis import caveats, judgement, pairs
    from crossprof.analysis.gate import failure
    from crossprof.analysis.samples import samples_of
    from crossprof.report import views
    from crossprof.report.content import outline, records
    from crossprof.workflows.inputs.lookup import is_reserved

    manifest = experiment.manifest
    samples = samples_of(experiment)
    findings, statuses = list(manifest.findings), [failure(sample) for sample in samples]
    if manifest.label and is_reserved(manifest.label):
        message = f"The label {manifest.label!r} will not find this experiment: that name goes by age."
        findings.append(Finding("ambiguous-source", "warning", message, "Use its id, or another --label."))
    original = store.find(manifest.confirms) if manifest.confirms else None
    judge = partial(judgement.judge, samples, pairs.within(samples), manifest.compare, original=original)
    try:
        result = judge(per=per, gated=gate)
    except UsageError as error:  # a slip in --per must not hide what was measured
        result = judge(per=None, gated=gate)
        findings, statuses = [*findings, *error.findings], [*statuses, error.status]
    since = list(_changes_since(store, experiment, samples, per)) if len(manifest.builds) == 1 else []
    differences = [finding for each in since for finding in caveats.on_conditions(each)]
    result = replace(
        result,
        since=since,
        findings=list(dict.fromkeys([*findings, *result.findings, *differences])),
        status=Status.worst([result.status, *statuses]),
    )
    fields = {
        "id": manifest.id,
        "results": records.results(samples),
        "rows": records.rows(samples),
        "comparison": records.changes(result.comparisons),
        "ranking": records.ranking(result),
        "since": records.changes(result.since),
    }
    return views.document(result, fields, lambda: outline.of_experiment(result))


def _changes_since(
    store: Store, experiment: Experiment, samples: Sequence[Sample], per: str | None
) -> Iterator[Comparison]:
    from crossprof.analysis.judgement import change_since

    for sample in samples:
        earlier = (each for each in store.newest_first() if each.heading.created < experiment.heading.created)
        if sample.usable and (change := change_since(sample, earlier, per)):
            yield change
