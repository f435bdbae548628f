"""This module shortens a kernel's C++ signature to the name of its function."""

import re

_INNERMOST_BRACKETS = re.compile(r"<[^<>]*>|\([^()]*\)|\[[^\[\]]*\]")


def function_name(kernel: str) -> str:
    """Return `blur` for `void image::blur<float>(float*, int)`. People and ncu's filters use that name."""
    bare, removed = kernel, 1
    while removed:
        bare, removed = _INNERMOST_BRACKETS.subn("", bare)
    return (bare.replace("::", " ").split() or [kernel])[-1]
