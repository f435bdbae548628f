"""A log may hold several runs, one after another. `FILE:N` chooses one, since they need not be alike."""

import os
import re
from pathlib import Path

from crossprof.profilers.reading import Unreadable

_NUMBERED = re.compile(r"(.+):(\d{1,9})")
# A run begins where a profiler announces itself, if results have been printed since the last one did.
_START = re.compile(
    r"NVPROF is profiling process|==PROF== Connected to process|^Collecting data|^Generating '.*\.qdstrm'"
    r"|^Generating SQLite file"
)
_RESULTS = re.compile(r"Profiling result|Section: |Metric Name|Kernel Name|Total Time|GrdX")
_MOST_LISTED = 20


def chosen_run(path: Path) -> tuple[Path, int | None]:
    """Split `FILE:N` into the file and the run's number. A file that really has such a name stays whole."""
    match = _NUMBERED.fullmatch(str(path))
    # Unlike Path's, these take names that are too long for a file.
    if match and not os.path.exists(path) and os.path.isfile(match[1]):  # noqa: PTH110, PTH113
        return Path(match[1]), int(match[2])
    return path, None


def one_run(text: str, number: int) -> str:
    """Return a log with the lines of its other runs left blank, so that line numbers stay true."""
    lines = text.split("\n")
    starts = _starts(lines)
    if len(starts) < 2 or not 1 <= number <= len(starts):
        cause = f"names no run: the file has {len(starts) if len(starts) > 1 else 'no numbered'} runs"
        raise Unreadable(cause, how_to_choose(text) or "Give the file without a number.", "unknown-source")
    first, end = [0, *starts[1:], len(lines)][number - 1 : number + 1]
    return "\n" * first + "\n".join(lines[first:end])


def how_to_choose(text: str) -> str | None:
    """List a log's runs with their numbers, if it has several."""
    lines = text.split("\n")
    starts = _starts(lines)
    if len(starts) < 2:
        return None
    listed = [f"  :{number}  line {at + 1}: {lines[at].strip()[:90]}" for number, at in enumerate(starts, 1)]
    return "\n".join([f"Choose one of its {len(starts)} runs, as in FILE:2.", *listed[:_MOST_LISTED]])


def _starts(lines: list[str]) -> list[int]:
    starts: list[int] = []
    has_results = False
    for index, line in enumerate(lines):
        if _START.search(line) and (has_results or not starts):
            starts += [0, index] if has_results and not starts else [index]
            has_results = False
        elif _RESULTS.search(line):
            has_results = True
    return starts
