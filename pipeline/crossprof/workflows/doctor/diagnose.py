"""Checks this machine, and then all the boards at once."""

from functools import partial
from multiprocessing.pool import ThreadPool
from pathlib import Path

from crossprof.analysis.diagnosis import BoardDiagnosis, MachineDiagnosis
from crossprof.model.config import Board, Config
from crossprof.model.events import Notify
from crossprof.model.findings import Status
from crossprof.workflows.doctor.board import check_board
from crossprof.workflows.doctor.machine import check_machine, compiles


def diagnose(
    config_file: Path | None, only: str | None, notify: Notify
) -> tuple[MachineDiagnosis, dict[str, BoardDiagnosis]]:
    """Check every configured board, or the one that `only` names. Without a configuration, that is a host."""
    machine = check_machine(config_file)
    settings = machine.project.config if machine.project else Config()
    boards = {} if only else settings.boards
    with machine.check():
        if only and machine.project:
            boards = {only: settings.board(only)}
        elif only and machine.status != Status.USAGE:
            boards = {only: Board(host=only)}
    # A pool's threads, unlike an executor's, let Ctrl-C end the program.
    with ThreadPool(max(len(boards), 1)) as pool:
        check = partial(check_board, settings=settings, notify=notify, compiles=compiles(machine.project))
        diagnoses = pool.map(check, boards.values(), chunksize=1)
    return machine, dict(zip(boards, diagnoses, strict=True))
