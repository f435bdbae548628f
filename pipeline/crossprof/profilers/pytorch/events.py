"""`collect` streams the events of a PyTorch trace into a table for each kind."""

import re
from array import array
from collections import defaultdict
from collections.abc import Hashable, Mapping
from decimal import Decimal
from itertools import count
from pathlib import Path
from typing import Any

import polars as pl

from crossprof.model.table import Kind
from crossprof.profilers.names import MEMORY_KINDS, api_name, copy_name, demangled
from crossprof.profilers.parsing import json_stream
from crossprof.profilers.reading import Request, Unreadable

STEP = "ProfilerStep"

# The shorter categories are those of 2021 and 2022. `cuda_sync` and `gpu_user_annotation` are drawn on
# the GPU's lines, but are not work.
_KINDS: dict[str, Kind] = {
    "kernel": "kernel",
    "gpu_memcpy": "memcpy",
    "memcpy": "memcpy",
    "gpu_memset": "memset",
    "memset": "memset",
    "cuda_runtime": "api",
    "cuda_driver": "api",
    "runtime": "api",
    "user_annotation": "nvtx",
    "cpu_op": "nvtx",
    "operator": "nvtx",
}
_COLUMNS: dict[Kind, tuple[str, ...]] = {
    "kernel": ("call", "stream", "shape"),
    "memcpy": ("call", "stream", "bytes"),
    "memset": ("call", "stream", "bytes"),
    "api": ("call", "thread"),
    "nvtx": ("thread",),
}
_NUMBERED_STEP = re.compile(rf"{STEP}#\d+")
_MEMORIES = re.compile(r"\((\w+).* -> (\w+)")  # as in `Memcpy HtoD (Pageable -> Device)`
_ABSENT = -1
_LATEST_US = 4 * 10**15  # A start and a duration below this add up within 64 bits of nanoseconds.


def _numbering() -> defaultdict[Any, int]:
    """Return a mapping that gives each new key the next number."""
    return defaultdict(count().__next__)


class Events:
    """This collects events as rows of integers, which take a small part of the memory of their JSON."""

    def __init__(self) -> None:
        self.rows = {kind: array("q") for kind in _COLUMNS}
        self.names = {kind: _numbering() for kind in _COLUMNS}
        self.threads, self.shapes = _numbering(), _numbering()
        self.devices: set[Hashable] = set()
        self.span: tuple[int, int] | None = None

    def add(self, event: Mapping[str, Any]) -> None:
        if event.get("ph") != "X":
            return
        category = event.get("cat", "").lower()
        if category == "trace":
            start = _nanoseconds(event["ts"])
            self.span = start, start + _nanoseconds(event["dur"])
        elif kind := _KINDS.get(category):
            start, duration = _nanoseconds(event["ts"]), _nanoseconds(event["dur"])
            if not (start or duration):  # CUPTI leaves both zero in a record that it never completed.
                duration = _ABSENT
            name = self.names[kind][event["name"].strip()]
            self.rows[kind].extend((name, start, duration, *self._details(kind, event)))

    def _details(self, kind: Kind, event: Mapping[str, Any]) -> tuple[int, ...]:
        """Return an event's values in the _COLUMNS of its kind."""
        if kind == "nvtx":
            return (self._thread(event),)
        args = event.get("args", {})
        call = int(args.get("correlation") or _ABSENT)
        if kind == "api":
            return call, self._thread(event)
        self.devices.add(args.get("device"))
        stream = int(args.get("stream", _ABSENT))
        if kind != "kernel":
            return call, stream, int(args.get("bytes", _ABSENT))
        grid, block = (
            "x".join(str(int(n)) for n in args.get(part, ())) or None for part in ("grid", "block")
        )
        sizes = (int(args[key]) if key in args else None for key in ("registers per thread", "shared memory"))
        return call, stream, self.shapes[grid, block, *sizes]

    def _thread(self, event: Mapping[str, Any]) -> int:
        return self.threads[event.get("pid"), str(event.get("tid"))]

    def tables(self, request: Request) -> dict[Kind, pl.DataFrame]:
        return {kind: self._table(kind, request) for kind in _COLUMNS if self.rows[kind]}

    def _table(self, kind: Kind, request: Request) -> pl.DataFrame:
        import numpy as np  # It is slow to import, and no other reader needs it.

        columns = ["name", "start", "duration", *_COLUMNS[kind]]
        numbers = np.frombuffer(self.rows.pop(kind), np.int64).reshape(-1, len(columns))
        table = pl.DataFrame(numbers, schema=columns, orient="row")
        names = pl.Series([_name(kind, name, request) for name in self.names[kind]], dtype=pl.Categorical)
        if kind == "memcpy":
            ends = pl.DataFrame(
                list(map(_memories, self.names[kind])), ["source", "destination"], orient="row"
            )
            table = table.hstack(ends.cast(pl.Enum(MEMORY_KINDS))[table["name"]])
        return table.with_columns(
            pl.col(_COLUMNS[kind]).replace(_ABSENT, None), name=names.gather(table["name"])
        )


def _nanoseconds(microseconds: int | Decimal) -> int:
    if not -_LATEST_US < microseconds < _LATEST_US:
        raise ValueError(microseconds)
    return round(microseconds * 1000)


def _memories(copy: str) -> tuple[str, ...]:
    match = _MEMORIES.search(copy.lower())
    return tuple(
        kind if kind in MEMORY_KINDS else "unknown" for kind in (match.groups() if match else ("", ""))
    )


def _name(kind: Kind, name: str, request: Request) -> str:
    match kind:
        case "kernel":
            return demangled(name)
        case "memcpy":
            return copy_name(name)
        case "memset":
            return "memset"
        case "api":
            return api_name(name)
    # Steps are one row, unless the frame is given as a pattern of their numbered names.
    is_step = _NUMBERED_STEP.fullmatch(name) and not (request.frame or "").startswith(f"{STEP}#")
    return STEP if is_step else name or "(unnamed)"


def collect(path: Path) -> Events:
    found = Events()
    for number, event in enumerate(json_stream.items(path, "traceEvents"), 1):
        try:
            found.add(event)
        except (LookupError, TypeError, ValueError, AttributeError, OverflowError) as error:
            fault = f"has no {error}" if isinstance(error, KeyError) else "has a value of the wrong kind"
            cause = f"is a trace whose event number {number} {fault}"
            raise Unreadable(cause, "Give the trace as the profiler wrote it.") from error
    return found
