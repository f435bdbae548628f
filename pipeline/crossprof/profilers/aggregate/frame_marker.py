"""The `frame` setting names a range or a kernel, which marks each frame of a run."""

import difflib
from collections.abc import Collection
from fnmatch import fnmatchcase

from crossprof.model.kernel_names import function_name
from crossprof.model.table import Kind
from crossprof.profilers.aggregate.folding import numbered
from crossprof.profilers.reading import Unreadable


def find_marker(frame: str, ranges: Collection[str], kernels: Collection[str]) -> tuple[Kind, str]:
    """Return the row that `frame` names. A range needs no domain, and a kernel only its bare name.

    The ranges that match a pattern have been folded by now, so they go by that pattern.
    """
    candidates: list[tuple[Kind, list[str]]] = [
        ("nvtx", [name for name in ranges if name == frame]),
        ("kernel", [name for name in kernels if name == frame]),
        ("nvtx", [name for name in ranges if name.partition(":")[2] == frame]),
        ("kernel", [name for name in kernels if _goes_by(name, frame)]),
        ("kernel", [name for name in kernels if fnmatchcase(function_name(name), frame)]),
    ]
    for kind, names in candidates:
        if len(names) == 1:
            return kind, names[0]
        if names:
            raise Unreadable(
                f"has {len(names)} rows that could be the frame {frame!r}",
                f"Give one whole name: {'; '.join(sorted(names)[:5])}",
                "ambiguous-frame",
            )
    families = numbered(ranges)
    alone = set(ranges).difference(*families.values())
    known = sorted({*alone, *families, *map(function_name, kernels)})
    close = difflib.get_close_matches(frame, known, n=5, cutoff=0)
    raise Unreadable(
        f"has no finished NVTX range and no kernel named {frame!r}",
        f"Set `frame` to one that comes once per frame. The nearest here: {', '.join(close) or 'none'}.",
        "unknown-frame",
    )


def _goes_by(kernel: str, name: str) -> bool:
    """A kernel goes by `blur`, `image::blur`, or its whole name with the spaces of another tool."""
    wanted = name.replace(" ", "")
    return function_name(kernel) == function_name(name) and wanted in kernel.replace(" ", "")
