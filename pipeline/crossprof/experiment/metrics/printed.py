"""Reads metrics from what a program printed.

The board has no Python to match the patterns, and too little room for a talkative program's output. So it
keeps the lines that hold a word of some pattern, and the patterns are matched here.
"""

import re
from array import array
from collections.abc import Collection, Iterable, Mapping
from statistics import median
from typing import Any

from crossprof.experiment.metrics import numbers
from crossprof.model.config import Metric
from crossprof.model.findings import CaptureError
from crossprof.model.table import metric_row

_TERMINAL_CODE = re.compile(r"\x1b(\[[0-?]*[ -/]*[@-~]|\(B)")
_ESCAPE_OR_CLASS = re.compile(r"\\.|\[\^?\]?(\\.|[^\]\\])*\]")
_INNERMOST_GROUP = re.compile(r"\([^()]*\)")
_OPTIONAL = re.compile(r".([?*]|\{[\d,]*\})")
_CHARACTER_CODE = re.compile(r"\\[xuUN]")
_QUOTED = 200


def keyword(pattern: str) -> str:
    """Return the longest word that every match of a pattern holds, or "" if there is no telling."""
    if _CHARACTER_CODE.search(pattern) or re.compile(pattern).flags & re.VERBOSE:
        return ""
    literal = _ESCAPE_OR_CLASS.sub(" ", pattern)
    while _INNERMOST_GROUP.search(literal):
        literal = _INNERMOST_GROUP.sub(" ", literal)
    if "|" in literal:
        return ""
    words: list[str] = re.findall("[A-Za-z]+", _OPTIONAL.sub(" ", literal))
    return max(words, key=len, default="")


def printed_rows(
    lines: Iterable[str], metrics: Mapping[str, Metric], required: Collection[str]
) -> list[dict[str, Any]]:
    """Return a row for each metric, with the median of its matches.

    A required metric that cannot be read raises a CaptureError. Any other is left out.
    """
    patterns = {name: re.compile(metric.pattern) for name, metric in metrics.items()}
    values = {name: array("d") for name in metrics}
    for coloured in lines:
        line = _TERMINAL_CODE.sub("", coloured).removesuffix("\n")
        for name, pattern in patterns.items():
            for match in pattern.finditer(line):
                if match[1] is None:  # Another branch of the pattern matched.
                    continue
                value = numbers.parse(match[1])
                if value is not None and not numbers.is_cut(match):
                    values[name].append(value)
                elif name in required:
                    raise _not_a_number(name, match)
    rows = []
    for name, metric in metrics.items():
        if values[name]:
            value = median(values[name])
            rows.append(metric_row(name, value, metric.unit, metric.better, built_in=name not in required))
        elif name in required:
            raise _not_found(name, metric)
    return rows


def _not_found(name: str, metric: Metric) -> CaptureError:
    message = (
        f"The program printed no line that matches '{metric.pattern}', the pattern of the metric {name!r}."
    )
    fix = (
        "Correct the pattern under [app.metrics]; it is matched against one line at a time. "
        "A program that is stopped must flush its output."
    )
    return CaptureError("metric-not-found", message, fix, stage="read")


def _not_a_number(name: str, match: re.Match[str]) -> CaptureError:
    if numbers.parse(match[1]) is None:
        fault, fix = "which is not a finite number", "Make the pattern's group take the number alone."
    else:
        fault = "which is only a part of the number"
        fix = r"Write the group as ([-+\d.,eE]+). If the rest is another field, match its separator too."
    line = match.string[max(match.start() - _QUOTED // 2, 0) :][:_QUOTED]
    message = f"The metric {name!r} found {match[1][:_QUOTED]!r}, {fault}, in the line {line!r}."
    return CaptureError("metric-not-a-number", message, fix, stage="read")
