"""These functions write lists of names for the verifier's messages."""

import re
from collections.abc import Iterable

import pycxxfilt

_MOST_NAMES = 4
_LONGEST = 70
_STATIC_PREFIX = re.compile(r"^__nv_static_\w+?_(?=_Z)")  # what -rdc puts before a static kernel's name


def some(names: Iterable[str], *, of_more: bool = False) -> str:
    """List the first few names and count the rest. With `of_more`, the rest cannot be counted."""
    unique = list(dict.fromkeys(names))
    shown = ", ".join(_cut(name) for name in unique[:_MOST_NAMES])
    rest = len(unique) - _MOST_NAMES
    if of_more:
        return f"{shown} and others"
    return f"{shown} and {rest} more" if rest > 0 else shown


def _cut(name: str) -> str:
    return name if len(name) <= _LONGEST else f"{name[:_LONGEST]}..."


def demangled(symbol: str) -> str:
    symbol = _STATIC_PREFIX.sub("", symbol)
    if not symbol.startswith("_Z"):
        return symbol
    try:
        return pycxxfilt.demangle(symbol) or symbol
    except ValueError:
        return symbol
