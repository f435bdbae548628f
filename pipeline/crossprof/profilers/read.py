"""Any profiler's file into the one table. Files are told apart by their contents, never by their names."""

from collections.abc import Collection
from dataclasses import replace
from pathlib import Path

import polars as pl

from crossprof.findings import UsageError
from crossprof.profilers import database
from crossprof.profilers.nsys import export
from crossprof.profilers.reading import Reading, Request, Unreadable
from crossprof.table import KINDS, Kind


def read(
    path: Path, *, kinds: Collection[Kind] | None = None, frame: str | None = None, skip: int = 0
) -> Reading:
    try:
        reading = _read(path, Request(frozenset(kinds or KINDS), frame, skip))
    except Unreadable as error:
        raise UsageError(error.code, f"{path} {error}.", error.fix, stage="read", path=path) from error
    except OSError as error:
        message = f"Cannot read {path}: {error.strerror}."
        raise UsageError("unreadable-file", message, "Check the path.", stage="read", path=path) from error
    order = (pl.col("kind").cast(pl.Enum(KINDS)), -pl.col("total_ns"), "name")
    return replace(reading, table=reading.table.sort(order, nulls_last=True))


def _read(path: Path, request: Request) -> Reading:
    with database.open_database(path) as opened:
        return export.read(opened, request)
