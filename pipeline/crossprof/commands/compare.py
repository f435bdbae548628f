from collections import Counter
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

from crossprof.commands import results
from crossprof.commands.options import Argument, ConfigFile, Option, StoreFolder
from crossprof.commands.results import Frame, Gate, Per, Skip
from crossprof.model.events import Notify
from crossprof.model.findings import Finding, Status, UsageError
from crossprof.report.document import Document

if TYPE_CHECKING:
    from crossprof.analysis.pairs import Pair
    from crossprof.analysis.samples import Sample
    from crossprof.model.config import Compare
    from crossprof.workflows.inputs.sources import Source

FORMATS = results.FORMATS


def compare(
    notify: Notify,
    source: Annotated[Sequence[str], Argument("Profilers' files, folders of runs, or ID[:BUILD][@BOARD].")],
    per: Per = None,
    gate: Gate = False,
    threshold: Annotated[
        float | None, Option("The least change that counts, in percent. Default: 3.")
    ] = None,
    frame: Frame = None,
    skip: Skip = 0,
    store: StoreFolder = None,
    config: ConfigFile = None,
) -> Document:
    """Compare sources with the first, or one experiment's builds with each other.

    ID is an experiment's id, a unique prefix of it, its label, `latest` or `latest~1`.
    """
    from crossprof.analysis.judgement import judge
    from crossprof.report import views
    from crossprof.report.content import outline, records
    from crossprof.workflows.inputs.sources import Loader

    loader = Loader(config, store, frame, skip)
    sources = _told_apart(list(map(loader.load, source)))
    samples = [sample for each in sources for sample in each.samples]
    settings = _settings(config, samples).override(threshold=threshold)
    original = loader.original(samples[0]) if gate and len(sources) == 1 else None
    result = judge(samples, _pairs(sources), settings, per=per, gated=gate, original=original)
    findings = [*(finding for each in sources for finding in each.findings), *result.findings]
    statuses = [result.status, *(each.status for each in sources)]
    if not result.comparisons and not result.status:
        message = "Fewer than two of these builds have a result, so there is nothing to compare."
        findings.append(
            Finding("nothing-tested", "error", message, "Repair them and measure again.", "compare")
        )
        statuses.append(Status.NOTHING_MEASURED)
    result = replace(result, findings=list(dict.fromkeys(findings)), status=Status.worst(statuses))
    fields = {"rows": records.changes(result.comparisons), "ranking": records.ranking(result)}
    return views.document(result, fields, lambda: outline.of_comparison(result))


def _told_apart(sources: Sequence["Source"]) -> list["Source"]:
    """Builds and files go by their own names, unless it takes more to tell the sources apart."""
    experiments = {each.samples[0].experiment for each in sources}
    names = Counter(each.samples[0].label for each in sources)
    seen: Counter[tuple[str, str | None]] = Counter()

    def relabel(source: "Source", sample: "Sample") -> "Sample":
        label = sample.label
        if sample.manifest and len(experiments) > 1:
            label = f"{source.name}:{label}" if len(sample.manifest.builds) > 1 else source.name
        elif not sample.manifest and names[label] > 1:
            label = source.name
        seen[label, sample.board] += 1
        number = seen[label, sample.board]
        return replace(sample, label=label if number == 1 else f"{label} ({number})")

    return [replace(each, samples=[relabel(each, sample) for sample in each.samples]) for each in sources]


def _pairs(sources: Sequence["Source"]) -> list["Pair"]:
    from crossprof.analysis.pairs import between, within

    baselines, *others = (each.samples for each in sources)
    if others:
        return between(baselines, [sample for samples in others for sample in samples])
    if len({sample.build for sample in baselines}) > 1:
        return within(baselines)
    if len(baselines) > 1:  # one build on several boards
        return between(baselines[:1], baselines[1:])
    raise UsageError(
        "nothing-to-compare",
        f"{sources[0].name} holds one build, so there is nothing to compare it with.",
        "Give a second source, or use `crossprof summarize`.",
        stage="compare",
    )


def _settings(config: Path | None, samples: Sequence["Sample"]) -> "Compare":
    """The configuration's [compare] if it has one, or else what the last experiment was judged by."""
    from crossprof.model.config import load

    configured = load(config, required=False).config
    stored = [sample.manifest.compare for sample in samples if sample.manifest]
    return stored[-1] if stored and "compare" not in configured.model_fields_set else configured.compare
