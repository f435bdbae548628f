"""Decides which rounds are dropped because the board was throttled, and says what was seen."""

from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from statistics import fmean

from crossprof.model.config import Board, Compare
from crossprof.model.findings import Finding
from crossprof.model.manifest import Round, Run

# An over-current event slows the clocks for about a millisecond. A healthy Orin has one or two a second.
_EVENT_S = 0.001
_FIX = "Improve the board's cooling or its power supply, or choose a lower power mode."


def reason_to_drop(runs: Sequence[Run], board: Board, compare: Compare) -> str | None:
    """Return why a round of these runs must be dropped, or None if it counts."""
    causes = _causes(runs, compare)
    return f"throttled: {causes}" if causes and board.drop_throttled else None


def findings(rounds: Sequence[Round], board: Board, compare: Compare) -> list[Finding]:
    """Describe the throttling in one board's rounds. An error means that no round is left to judge."""
    found = list(_unequal_over_current(rounds))
    kept = [each for each in rounds if not each.dropped]
    if rounds and not kept:
        message = f"Every round was dropped ({rounds[-1].dropped})."
        fix = f"{_FIX} To keep such rounds, set `drop_throttled = false` for the board."
        found.append(Finding("throttled", "error", message, fix, "capture"))
    if throttled := [each for each in kept if _causes(each.runs, compare)]:
        causes = _causes((run for each in throttled for run in each.runs), compare)
        message = (
            f"The board was throttled in {len(throttled)} of {len(rounds)} rounds ({causes}). "
            "They count, since `drop_throttled` is false."
        )
        found.append(Finding("throttled", "warning", message, _FIX, "capture"))
    return found


def _causes(runs: Iterable[Run], compare: Compare) -> str:
    """List what throttled these runs. Over-current counts only if it could cost as much as the threshold."""
    causes: set[str] = set()
    for run in runs:
        causes.update(run.conditions.throttled)
        if _cost_percent(run.conditions.over_current_per_s or 0) >= compare.threshold:
            causes.add("over-current")
    return ", ".join(sorted(causes))


def _cost_percent(events_per_s: float) -> float:
    return min(100 * events_per_s * _EVENT_S, 100)


def _unequal_over_current(rounds: Sequence[Round]) -> Iterator[Finding]:
    """Warn if one build sets off more events than another, since their cost then does not cancel out."""
    rates = defaultdict(list)
    for run in (run for each in rounds for run in each.runs):
        if run.conditions.over_current_per_s is not None:
            rates[run.build].append(run.conditions.over_current_per_s)
    if not rates:
        return
    means = sorted((fmean(values), build) for build, values in rates.items())
    (low, calmest), (high, worst) = means[0], means[-1]
    if high > 1.5 * low + 1:  # The counts of equal builds vary too.
        message = (
            f"The board counted {high:.1f} over-current events a second under {worst}, and {low:.1f} under "
            f"{calmest}. That could slow {worst} by about {_cost_percent(high - low):.1f}%."
        )
        fix = "If that matters, compare them in a lower power mode."
        yield Finding("over-current-differs", "warning", message, fix, "capture")
