"""Lists the rules, and applies them. docs/advice.md says what each is based on."""

from collections.abc import Iterable

from crossprof.analysis.samples import Sample
from crossprof.report.advice import idle_rules, kernel_rules, memory_rules
from crossprof.report.advice.evidence import LEAST_GAIN, Advice, Evidence

RULES = (
    idle_rules.host_bound,
    idle_rules.launch_bound,
    idle_rules.blocking_call,
    idle_rules.allocation_in_frame,
    memory_rules.needless_copy,
    memory_rules.reformat_layers,
    kernel_rules.small_grid,
    kernel_rules.low_occupancy,
    kernel_rules.ncu_rule,
)


def advise(samples: Iterable[Sample]) -> list[Advice]:
    """Return the advice that is worth giving on the builds that have a result, by falling gain."""
    evidence = [Evidence(sample) for sample in samples if sample.usable]
    pieces = (piece for each in evidence if each.span_ns for rule in RULES for piece in rule(each))
    return sorted((piece for piece in pieces if piece.gain >= LEAST_GAIN), key=lambda piece: -piece.gain)
