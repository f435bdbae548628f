"""nsys and nvprof both write a GPU trace as CSV, with a row for each kernel, copy and memset."""

from collections.abc import Sequence
from dataclasses import dataclass

import polars as pl

from crossprof.model.table import GPU_KINDS, Kind
from crossprof.profilers.contents import Trace
from crossprof.profilers.names import operation
from crossprof.profilers.parsing.csv_columns import amounts, counts, read_columns, require
from crossprof.profilers.parsing.csv_table import CsvTable
from crossprof.profilers.reading import Unreadable

_CALL_NUMBER = r" \[\d+\]$"  # old releases of nvprof append it to a kernel's name
_DEVICE_NUMBER = r" \(\d+\)$"


@dataclass(frozen=True)
class TraceColumns:
    """These are the columns that the two tools name differently."""

    grid: Sequence[str]
    block: Sequence[str]
    registers: str
    stream: str
    shared_memory: Sequence[str]
    size: str  # of a copy or memset
    time_unit: str = ""  # it serves where the file names none


def load_gpu_trace(
    tables: Sequence[CsvTable], columns: TraceColumns, profiler: str, holds: frozenset[Kind]
) -> Trace:
    shape = [*columns.grid, *columns.block, columns.registers, *columns.shared_memory]
    wanted = ["name", "start", "duration", "device", columns.stream, columns.size, *shape]
    parts = [_work(table, cells, columns) for table in tables for cells in read_columns(table, wanted)]
    work = pl.concat(events for events, _ in parts)
    events = {kind: work.filter(kind=kind).drop("kind", "device") for kind in GPU_KINDS}
    events["kernel"] = events["kernel"].drop("bytes")
    devices = (
        work["device"].filter(work["device"] != "").head(1).cast(pl.String).str.replace(_DEVICE_NUMBER, "")
    )
    return Trace(
        events,
        pl.concat(shapes for _, shapes in parts),
        profiler=profiler,
        gpu_work=events["kernel"]["duration"].count() > 0,
        device=next(iter(devices), None),
        holds=holds,
    )


def _work(table: CsvTable, cells: pl.DataFrame, columns: TraceColumns) -> tuple[pl.DataFrame, pl.DataFrame]:
    """Return the GPU work in some rows of a table, and the shapes of its launches."""
    require(table, cells, "name")
    cells = _identified(cells)
    # nsys gives a record that was never completed a negative duration.
    cells = cells.with_columns(pl.col("duration").str.replace(r"^-\d.*", ""))
    start, duration = (
        amounts(table, cells, column, unit=columns.time_unit, of="ns").round().cast(pl.Int64)
        for column in ("start", "duration")
    )
    require(table, cells, "start", empty=start.is_null() & duration.is_not_null())
    # A category frees the text of the batch, which a string would keep in memory.
    work = cells.with_columns(
        pl.col("kind", "name", "device").cast(pl.Categorical), start=start, duration=duration
    )
    launches = work.filter(pl.col(columns.grid[0]) != "", kind="kernel")
    stream = pl.col(columns.stream).cast(pl.Int64, strict=False)
    events = work.select("kind", "name", "start", "duration", "device", stream=stream)
    return events.with_columns(bytes=_sizes(table, work, columns.size)), _shapes(table, launches, columns)


def _sizes(table: CsvTable, work: pl.DataFrame, column: str) -> pl.Series:
    """Return the bytes of each copy and memset, or null where the file gives them in no known unit."""
    try:
        return amounts(table, work, column, of="byte").round().cast(pl.Int64)
    except Unreadable:  # The times are still good.
        return pl.repeat(None, work.height, dtype=pl.Int64, eager=True)


def _identified(cells: pl.DataFrame) -> pl.DataFrame:
    """Give each row its `kind` and `name`, and drop page faults and their like."""
    cells = cells.with_columns(label=pl.col("name").str.replace(_CALL_NUMBER, "")).drop("name")
    known = [(label, *found) for label in cells["label"].unique() if (found := operation(label))]
    names = pl.DataFrame(known, schema=dict.fromkeys(["label", "kind", "name"], pl.String), orient="row")
    return cells.join(names, on="label", maintain_order="left")


def _shapes(table: CsvTable, launches: pl.DataFrame, columns: TraceColumns) -> pl.DataFrame:
    def size(axes: Sequence[str]) -> pl.Expr:
        return pl.concat_str([pl.lit(counts(table, launches, axis)) for axis in axes], separator="x")

    shared = [amounts(table, launches, column, of="byte") for column in columns.shared_memory]
    is_told = bool(shared) and table.has(*columns.shared_memory)
    return launches.select(
        "name",
        "start",
        grid=size(columns.grid),
        block=size(columns.block),
        registers=counts(table, launches, columns.registers),
        shared_bytes=(pl.sum_horizontal(shared).round() if is_told else pl.lit(None)).cast(pl.Int64),
    )
