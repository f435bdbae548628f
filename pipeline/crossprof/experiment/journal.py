"""Writes what happens to an experiment into its manifest and its log of events."""

from collections.abc import Iterable
from dataclasses import replace
from datetime import UTC, datetime

from crossprof.events import Notify, Progress, Question
from crossprof.findings import Finding
from crossprof.manifest import BoardRecord, Cell, CellStatus, Manifest
from crossprof.store import Experiment


class CellFailure(Exception):
    """One build cannot be measured on one board. The rest of the batch goes on."""

    def __init__(self, status: CellStatus, findings: Iterable[Finding]) -> None:
        self.status = status
        self.findings = tuple(findings)


class Journal:
    """The record of one board's part in an experiment."""

    def __init__(self, experiment: Experiment, board: str, notify: Notify) -> None:
        self.experiment = experiment
        self.board = board
        self._notify = notify
        self._last_logged = ""

    @property
    def plan(self) -> Manifest:
        return self.experiment.manifest

    def pending(self) -> list[Cell]:
        return [cell for cell in self.plan.cells if cell.board == self.board and cell.status == "pending"]

    def notify(self, event: Progress | Question) -> str | None:
        if isinstance(event, Progress):
            event = replace(event, board=self.board)
            if (line := f"{event.stage} {self.board}: {event.message}\n") != self._last_logged:
                self._last_logged = line
                self.log("events", f"{datetime.now(UTC).isoformat()} {line}")
        return self._notify(event)

    def log(self, name: str, text: str) -> None:
        with self.experiment.log(name).open("a", encoding="utf-8", errors="replace") as log:
            log.write(text)

    def describe(self, record: BoardRecord) -> None:
        self.experiment.update(
            lambda plan: plan.model_copy(update={"boards": {**plan.boards, self.board: record}})
        )

    def add(self, findings: Iterable[Finding], build: str | None = None) -> None:
        """What every run would say is said once."""
        placed = [finding.at(board=self.board, build=build) for finding in findings]
        if not set(placed) <= set(self.plan.findings):
            self.experiment.update(
                lambda plan: plan.model_copy(
                    update={"findings": tuple(dict.fromkeys([*plan.findings, *placed]))}
                )
            )

    def set(self, build: str | None, **fields: object) -> None:
        """Change one pending cell of this board or, with no build named, all of them."""

        def change(cell: Cell) -> Cell:
            chosen = cell.board == self.board and cell.status == "pending" and build in (None, cell.build)
            return cell.model_copy(update=fields) if chosen else cell

        self.experiment.update(lambda plan: plan.model_copy(update={"cells": tuple(map(change, plan.cells))}))

    def fail(self, build: str | None, failure: CellFailure) -> None:
        self.add(failure.findings, build)
        self.set(build, status=failure.status)
