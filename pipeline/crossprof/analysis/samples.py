"""A sample: the runs of one build on one board, from files or from a stored experiment."""

from __future__ import annotations

from collections.abc import Hashable
from dataclasses import dataclass, field, replace
from functools import cached_property
from statistics import fmean, stdev
from typing import TYPE_CHECKING

import polars as pl

from crossprof.analysis.forms import Form, narrowed
from crossprof.analysis.rows import FRAME, WALL, Key, Row, summarise
from crossprof.model.table import GPU_KINDS

if TYPE_CHECKING:  # files are summarised without loading pydantic
    from crossprof.model.manifest import Cell, Manifest, Run, VariantRecord


@dataclass(frozen=True, eq=False)
class Sample:
    label: str
    table: pl.DataFrame
    profiler: str | None = None
    counters: bool = False  # kernels were replayed for metrics
    device: str | None = None  # the GPU's name, which is all that a file tells of its board
    manifest: Manifest | None = None
    cell: Cell | None = None
    form: Form = field(default_factory=Form)

    def in_form(self, form: Form) -> Sample:
        """The same runs, with only what a form that tells less would hold."""
        if form == self.form:
            return self
        return replace(self, table=narrowed(self.table, self.form, form), form=form)

    @property
    def board(self) -> str | None:
        return self.cell.board if self.cell else None

    @property
    def build(self) -> str:
        return self.cell.build if self.cell else self.label

    @property
    def status(self) -> str:
        return self.cell.status if self.cell else "ok"

    @property
    def usable(self) -> bool:
        return self.status == "ok" and not self.table.is_empty()

    @property
    def failed(self) -> bool:
        """By the manifest, since --kind may have emptied the table."""
        return self.cell is not None and (self.status != "ok" or not self.runs)

    @property
    def experiment(self) -> str | None:
        return self.manifest.id if self.manifest else None

    @property
    def machine(self) -> str | None:
        return self.manifest.boards[self.cell.board].machine_id if self.manifest and self.cell else None

    @property
    def variant(self) -> VariantRecord | None:
        return self.manifest.builds[self.cell.build] if self.manifest and self.cell else None

    @property
    def command(self) -> tuple[str, ...]:
        """The program and its arguments. Files do not tell them."""
        return (*self.manifest.program, *self.variant.args) if self.manifest and self.variant else ()

    @property
    def code_hash(self) -> str | None:
        return self.cell.built.code_hash if self.cell and self.cell.built else None

    @property
    def identity(self) -> Hashable:
        """Equal for samples that are known to be the same code, run in the same way on the same data."""
        if not (self.cell and self.code_hash):
            return self
        env = frozenset((self.cell.env or {}).items())
        return self.code_hash, self.command, env, frozenset(self.cell.inputs.items())

    @cached_property
    def planned_baseline(self) -> str | None:
        """The build that its experiment sets it against. For a baseline, that is its own."""
        groups = self.manifest.groups() if self.manifest and self.cell else []
        return next((group[0] for group in groups if self.build in group), None)

    @property
    def group(self) -> tuple[str | None, ...]:
        """Equal for the builds of one experiment that are compared with each other on one board."""
        return self.experiment, self.board, self.planned_baseline

    @cached_property
    def rounds(self) -> list[int]:
        return self.table["round"].unique().sort().to_list()

    @cached_property
    def rows(self) -> dict[Key, Row]:
        return summarise(self.table)

    @cached_property
    def runs(self) -> dict[int, Run]:
        """What the manifest says of each run that was kept, by round."""
        rounds = self.manifest.rounds if self.manifest else ()
        kept = (round for round in rounds if round.board == self.board and not round.dropped)
        return {round.number: run for round in kept for run in round.runs if run.build == self.build}

    @cached_property
    def gpu_ns(self) -> float:
        """The GPU rows' times added up. Unlike GPU busy time, it counts overlaps twice."""
        return sum(row.total_ns or 0 for row in self.rows.values() if row.kind in GPU_KINDS)

    @cached_property
    def _api_ns(self) -> float:
        return sum(row.total_ns or 0 for row in self.rows.values() if row.kind == "api")

    def share(self, row: Row) -> float | None:
        """Of GPU time for a GPU row, of API time for an API call, and of wall time for the rest."""
        wall = self.rows[WALL].total_ns if WALL in self.rows else None
        whole = self.gpu_ns if row.kind in GPU_KINDS else self._api_ns if row.kind == "api" else wall
        return row.total_ns / whole if whole and row.total_ns is not None else None

    def spread(self, row: Row) -> float | None:
        """The relative standard deviation between runs."""
        values = row.values(self.rows.get(FRAME)).values()
        return stdev(values) / fmean(values) if len(values) > 1 and any(values) else None

    def readings(self, condition: str) -> list[float]:
        """One numeric field of the runs' conditions, where the board reported it."""
        values = (getattr(run.conditions, condition) for run in self.runs.values())
        return [value for value in values if value is not None]

    def mean(self, condition: str) -> float | None:
        return fmean(values) if (values := self.readings(condition)) else None


def samples_of(manifest: Manifest, table: pl.DataFrame) -> list[Sample]:
    """One for each cell, failed ones included: board by board, with the baseline first."""
    parts = table.partition_by("board", "build", as_dict=True)
    boards, builds = list(manifest.boards), list(manifest.builds)
    return [
        Sample(
            cell.build,
            parts.get((cell.board, cell.build), table.clear()),
            manifest.boards[cell.board].profiler,
            manifest.boards[cell.board].counters,
            manifest=manifest,
            cell=cell,
        )
        for cell in sorted(
            manifest.cells, key=lambda cell: (boards.index(cell.board), builds.index(cell.build))
        )
    ]


def measurement(manifest: Manifest, board: str, build: str) -> tuple[object, ...]:
    """What two experiments must share for their times to mean the same."""
    record = manifest.boards[board]
    program = (*manifest.program, *manifest.builds[build].args)
    return record.machine_id or record.host, record.profiler, record.counters, program, manifest.frame, build
