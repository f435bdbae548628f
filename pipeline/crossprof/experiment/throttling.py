"""Decides which rounds are dropped because the board was throttled."""

from collections.abc import Sequence

from crossprof.config import Board, Compare
from crossprof.findings import Finding
from crossprof.manifest import Round, Run


def reason_to_drop(runs: Sequence[Run], board: Board, compare: Compare) -> str | None:
    causes = sorted({cause for run in runs for cause in run.conditions.throttled})
    return f"throttled: {', '.join(causes)}" if causes and board.drop_throttled else None


def findings(rounds: Sequence[Round], board: Board, compare: Compare) -> list[Finding]:
    """Describe the throttling in one board's rounds. An error means that no round is left to judge."""
    if not all(each.dropped for each in rounds):
        return []
    message = f"Every round was dropped ({rounds[-1].dropped})."
    fix = "Improve the board's cooling or its power supply, or choose a lower power mode."
    return [Finding("throttled", "error", message, fix, "capture")]
