"""Reads the number that a pattern found in a line of a program's output."""

import math
import re

_PLAIN = re.compile(r"[+-]?(\d+\.?\d*|\.\d+)([eE][+-]?\d+)?")
_THOUSANDS = re.compile(r"[+-]?[1-9]\d{0,2}([,'_ ]\d{3})+(\.\d+)?")
_DECIMAL_COMMA = re.compile(r"[+-]?(\d+|[1-9]\d{0,2}(\.\d{3})+),\d+")
# These find the rest of a number, to the left and to the right of a part of it.
_HEAD = re.compile(r"(\d[,.]?|\d[eE][+-]?|(?<![\w-])-)$")
_TAIL = re.compile(r"[,.]?\d|[eE][+-]?\d")


def parse(text: str) -> float | None:
    """Return the finite number that a text spells, or None.

    A comma before exactly three digits separates thousands, and any other is a decimal comma.
    """
    text = text.strip().rstrip(".,")  # A pattern such as [\d.]+ also takes the end of a sentence.
    if _THOUSANDS.fullmatch(text):
        text = re.sub(r"[,'_ ]", "", text)
    elif _DECIMAL_COMMA.fullmatch(text):
        text = text.replace(".", "").replace(",", ".")
    return float(text) if _PLAIN.fullmatch(text) and math.isfinite(float(text)) else None


def is_cut(match: re.Match[str]) -> bool:
    """Tell whether the group holds only a part of a number, such as the 1 of 1,250 or the 1.2 of 1.2e3.

    A pattern that goes on beside its group has said what stands there, as for a line of CSV.
    """
    start, end = match.span(1)
    line, text = match.string, match[1]
    if start == match.start() and _HEAD.search(line, max(start - 3, 0), start):
        return text[:1].isdigit()
    return end == match.end() and text[-1:].isdigit() and _TAIL.match(line, end) is not None
