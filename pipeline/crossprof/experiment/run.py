"""Carries out a plan: probe every board, build everything, then measure on all boards at once."""

import fcntl
import os
import threading
from collections.abc import Callable, Iterator, Mapping, Sequence
from concurrent.futures import FIRST_EXCEPTION, Future, wait
from contextlib import ExitStack, closing, contextmanager, suppress
from dataclasses import replace
from pathlib import Path

from crossprof.board.link.connect import connect
from crossprof.experiment.board_session import BoardSession
from crossprof.experiment.build_stage import BuildStage
from crossprof.experiment.cache_limits import trim_caches
from crossprof.experiment.connected_board import ConnectedBoard, connect_board
from crossprof.experiment.planning import resume
from crossprof.experiment.planning.plan import Plan
from crossprof.experiment.recorder import CellFailure, Recorder
from crossprof.model.events import Notify, Progress, Question
from crossprof.model.findings import BoardError, Failure, UsageError
from crossprof.model.manifest import BoardRecord
from crossprof.store import Experiment


def run(plan: Plan, notify: Notify, *, ssh_config: Path | None = None) -> Experiment:
    """Start a new plan, or finish a stored one. A broken build or a dead board fails only its own cells."""
    with ExitStack() as stack:
        boards = _connect_boards(plan, stack, notify, ssh_config)
        experiment = plan.experiment or plan.store.create(plan.manifest, resume.serialize(plan))
        stack.enter_context(_exclusively(experiment))
        experiment.update(resume.reopened)
        try:
            _in_parallel(_build(plan, experiment, boards, notify), notify)
        except KeyboardInterrupt:
            with suppress(Failure):
                experiment.list_rounds()
            message = f"{plan.manifest.id} keeps its finished rounds; `profile --resume` finishes it"
            notify(Progress("store", message))
            raise
        experiment.finish()
    trim_caches(plan.store)
    return experiment


def _connect_boards(
    plan: Plan, stack: ExitStack, notify: Notify, ssh_config: Path | None
) -> dict[str, ConnectedBoard | BoardError]:
    config, manifest = plan.project.config, plan.manifest
    boards: dict[str, ConnectedBoard | BoardError] = {}
    for name in dict.fromkeys(cell.board for cell in manifest.cells if cell.status == "pending"):
        settings, notify_of_board = config.board(name), _for_board(name, notify)
        try:
            link = stack.enter_context(
                closing(connect(settings.host, notify_of_board, ssh_config=ssh_config))
            )
            boards[name] = board = connect_board(name, link, settings, config.profile, notify_of_board)
            _check_same_board(manifest.boards[name], board.record)
        except BoardError as error:
            boards[name] = error
    return boards


def _for_board(board: str, notify: Notify) -> Notify:
    def notify_of_board(event: Progress | Question) -> str | None:
        return notify(replace(event, board=board) if isinstance(event, Progress) else event)

    return notify_of_board


def _check_same_board(before: BoardRecord, now: BoardRecord) -> None:
    if before.machine_id and before.model_copy(update={"host": now.host}) != now:
        raise BoardError(
            "board-changed",
            "This is not the board that the experiment began on, or its software has changed.",
            "Start a new experiment.",
            stage="probe",
        )


@contextmanager
def _exclusively(experiment: Experiment) -> Iterator[None]:
    descriptor = os.open(experiment.folder, os.O_RDONLY)
    try:
        try:
            fcntl.flock(descriptor, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except BlockingIOError:
            message = f"Another crossprof is working on {experiment.manifest.id}."
            raise UsageError("cannot-resume", message, "Let it finish.", stage="store") from None
        yield
    finally:
        os.close(descriptor)


def _build(
    plan: Plan, experiment: Experiment, boards: Mapping[str, ConnectedBoard | BoardError], notify: Notify
) -> list[BoardSession]:
    stage, sessions = BuildStage(plan), []
    recorders = {name: Recorder(experiment, name, notify) for name in boards}
    for name, board in boards.items():
        recorder = recorders[name]
        try:
            if isinstance(board, BoardError):
                raise board
            recorder.describe(board.record)
            recorder.add(board.findings)
            recorder.reopen()
            sessions.append(BoardSession(plan, board, recorder, stage.build_for(board, recorder)))
        except BoardError as error:
            recorder.fail(None, CellFailure("board-failed", error.findings))
        except UsageError:
            for each in recorders.values():
                each.undo_reopening()
            if plan.experiment is None:  # A plan that is refused must not become `latest`.
                experiment.discard()
            raise
    return sessions


def _in_parallel(sessions: Sequence[BoardSession], notify: Notify) -> None:
    try:
        ended, _ = wait([_start(session.run) for session in sessions], return_when=FIRST_EXCEPTION)
        for future in ended:
            future.result()
    except BaseException:
        notify(Progress("capture", "putting the boards back as they were; Ctrl-C again leaves that to them"))
        wait([_start(session.cancel) for session in sessions])
        raise


def _start(work: Callable[[], None]) -> Future[None]:
    """In a daemon thread, which an executor's are not: a second Ctrl-C must not wait for a stalled link."""
    future: Future[None] = Future()

    def run() -> None:
        try:
            work()
            future.set_result(None)
        except BaseException as error:
            future.set_exception(error)

    threading.Thread(target=run, daemon=True).start()
    return future
