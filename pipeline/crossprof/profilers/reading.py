"""What goes into a reader and what comes out."""

from dataclasses import dataclass
from typing import Literal

import polars as pl

from crossprof.findings import Finding
from crossprof.table import GPU_KINDS, KINDS, Kind

Tool = Literal["nsys", "nvprof", "ncu"]


@dataclass(frozen=True)
class Request:
    """The part of a source that is wanted."""

    kinds: frozenset[Kind] = frozenset(KINDS)
    frame: str | None = None
    skip: int = 0

    @property
    def links_launches(self) -> bool:
        """Whether GPU work has to be traced back to the calls that launched it."""
        return self.frame is not None or "nvtx" in self.kinds

    def needs(self, kind: Kind) -> bool:
        """Whether events of this kind go into the wanted rows."""
        return kind in self.kinds or self.links_launches or (kind in GPU_KINDS and "total" in self.kinds)


@dataclass(frozen=True)
class Reading:
    """One run, as one profiler saw it."""

    table: pl.DataFrame
    profiler: Tool
    counters: bool = False  # kernels were replayed for metrics, so their durations are not a trace's
    gpu_work: bool | None = None  # of the whole source; None if it is of a sort that never holds kernels
    device: str | None = None
    findings: tuple[Finding, ...] = ()
    holds: frozenset[Kind] = frozenset(KINDS)  # the kinds that a file of its format can have, found or not
    summed: bool = False  # it is a summary: GPU busy is the sum of its rows, and a frame is only its range


class Unreadable(Exception):
    """A source cannot give what was asked. The cause reads on from the file's name, which the caller adds."""

    def __init__(self, cause: str, fix: str, code: str = "unreadable-file") -> None:
        super().__init__(cause)
        self.fix = fix
        self.code = code
