"""These functions give a kernel, copy, call or range one name, whichever tool wrote it."""

import re
from collections.abc import Sequence

import polars as pl
import pycxxfilt

# CUPTI's numbers for the directions of a copy. nsys adds the last three.
COPY_KINDS = {
    1: "HtoD",
    2: "DtoH",
    3: "HtoA",
    4: "AtoH",
    5: "AtoA",
    6: "AtoD",
    7: "DtoA",
    8: "DtoD",
    9: "HtoH",
    10: "PtoP",
    11: "unified HtoD",
    12: "unified DtoH",
    13: "unified DtoD",
}

MEMORY_KINDS = ("pageable", "pinned", "device", "array", "managed", "unknown")

_DIRECTION = re.compile(r"\b([HDAP])(?:ost|evice|rray|eer)?[- ]?[Tt]o[- ]?([HDAP])")


def demangled(symbol: str) -> str:
    """Decode a mangled name. It is always done here, since each of NVIDIA's tools spells C++ its own way."""
    if not symbol.startswith("_Z"):
        return symbol
    try:
        return pycxxfilt.itanium_demangle(symbol) or symbol
    except ValueError:  # The profiler cut it short.
        return symbol


def copy_name(label: str) -> str:
    """Return `HtoD` for `[CUDA memcpy Host-to-Device]` and its other spellings."""
    direction = _DIRECTION.search(label)
    name = f"{direction[1]}to{direction[2]}" if direction else "other"
    return f"unified {name}" if "unified" in label.lower() else name


def memory_kinds(by_number: Sequence[str]) -> pl.Expr:
    """Name the `source` and `destination` of copies, if a table has them, given a tool's numbering."""
    return pl.col("^(source|destination)$").replace_strict(
        dict(enumerate(by_number)), default="unknown", return_dtype=pl.Enum(MEMORY_KINDS)
    )


def operation(label: str) -> tuple[str, str] | None:
    """Return the kind and name behind a label in a list of GPU work, or None for a page fault."""
    if not label.startswith("["):
        return "kernel", demangled(label)
    if "memcpy" in label.lower():
        return "memcpy", copy_name(label)
    return ("memset", "memset") if "memset" in label.lower() else None


def api_name(function: str) -> str:
    """Remove the version that CUPTI appends, as in `cudaMalloc_v3020`."""
    return re.sub(r"_v\d{4,}$", "", function)


def range_name(domain: str | None, label: str | None) -> str:
    label = label or "(unnamed)"
    return f"{domain}:{label}" if domain else label
