"""Any profiler's file into the one table. Files are told apart by their contents, never by their names."""

from collections.abc import Collection
from dataclasses import replace
from pathlib import Path

import polars as pl

from crossprof.findings import UsageError
from crossprof.profilers import text
from crossprof.profilers.ncu import read_report as ncu_report
from crossprof.profilers.nsys import read_report as nsys_report
from crossprof.profilers.nsys import read_sqlite as nsys_export
from crossprof.profilers.nvprof import read_sqlite as nvprof_export
from crossprof.profilers.parsing import sqlite as database
from crossprof.profilers.reading import Reading, Request, Unreadable
from crossprof.table import KINDS, Kind


def read(
    path: Path, *, kinds: Collection[Kind] | None = None, frame: str | None = None, skip: int = 0
) -> Reading:
    """The rows of these kinds (by default all), longest first within each kind."""
    try:
        reading = read_file(path, Request(frozenset(kinds or KINDS), frame, skip))
    except Unreadable as error:
        raise UsageError(error.code, f"{path} {error}.", error.fix, stage="read", path=path) from error
    except OSError as error:
        message = f"Cannot read {path}: {error.strerror}."
        raise UsageError("unreadable-file", message, "Check the path.", stage="read", path=path) from error
    order = (pl.col("kind").cast(pl.Enum(KINDS)), -pl.col("total_ns"), "name")
    return replace(reading, table=reading.table.sort(order, nulls_last=True))


def read_file(path: Path, request: Request) -> Reading:
    if path.exists() and not path.is_file():
        raise Unreadable("is not a regular file", "Save the profiler's output to a file, and give its path.")
    with path.open("rb") as file:
        start = file.read(100)
    if start.startswith(database.MAGIC):
        return _read_database(path, request)
    if start.startswith(nsys_report.REPORT_MAGIC) or nsys_report.STREAM_MAGIC.search(start):
        return nsys_report.read(path, request)
    if start.startswith(ncu_report.MAGIC):
        return ncu_report.read(path, request)
    return text.read(path, request)


def _read_database(path: Path, request: Request) -> Reading:
    with database.open_database(path) as opened:
        tables = opened.tables
    if nsys_export.SIGNATURE in tables:
        return nsys_export.read(path, request)
    if nvprof_export.SIGNATURE in tables:
        return nvprof_export.read([path], request)
    fix = "Give the output of `nsys export --type sqlite` or of `nvprof --export-profile`."
    raise Unreadable("is an SQLite database, but not one of nsys or nvprof", fix, "unknown-format")
