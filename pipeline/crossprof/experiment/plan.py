"""The one plan: builds x boards x rounds. It is the experiment's manifest, before anything has run."""

import hashlib
import random
import secrets
from collections.abc import Mapping, Sequence
from datetime import UTC, datetime
from importlib.metadata import version

from crossprof.build import artifacts
from crossprof.config import App, Project, Variant
from crossprof.experiment.variants import WORKING
from crossprof.findings import UsageError
from crossprof.manifest import BoardRecord, BuildRecord, Cell, Manifest
from crossprof.store import Experiment, Store

ROUNDS_TO_COMPARE = 10
ROUNDS_ALONE = 3


def make_plan(
    project: Project,
    builds: Mapping[str, Variant],
    *,
    command: str,
    boards: Sequence[str] = (),
    label: str | None = None,
) -> Manifest:
    config = project.config
    if config.app.run is None:
        fix = 'Add it: run = ["./your-program", "its", "arguments"] under [app].'
        raise UsageError("bad-configuration", "The configuration names no program.", fix, stage="configure")
    hosts = {name: config.board(name).host for name in boards or config.boards}
    if not hosts:
        fix = "Add a [boards.NAME] table with its `host`, or run `crossprof init HOST`."
        raise UsageError("bad-configuration", "The configuration names no board.", fix, stage="configure")
    return Manifest(
        id=Store.new_id(),
        created=datetime.now(UTC),
        version=version("crossprof"),
        command=command,
        label=label,
        seed=secrets.randbits(32),
        planned_rounds=config.profile.rounds or (ROUNDS_TO_COMPARE if len(builds) > 1 else ROUNDS_ALONE),
        program=config.app.run,
        frame=config.app.frame,
        skip=config.app.skip,
        settings=_fingerprint(config.app),
        profile=config.profile,
        allowed=config.build.allow,
        compare=config.compare,
        boards={name: BoardRecord(host=host) for name, host in hosts.items()},
        builds=dict(builds),
        cells=tuple(Cell(board=board, build=build) for board in hosts for build in builds),
    )


def order(plan: Manifest, number: int) -> list[str]:
    """The builds of one round. Every n rounds, each of n builds has had each place once."""
    builds = list(plan.builds)
    block, turn = divmod(number - 1, len(builds))
    random.Random(f"{plan.seed}/{block}").shuffle(builds)
    return builds[turn:] + builds[:turn]


def against_latest(plan: Manifest, store: Store) -> Manifest:
    """Make the baseline the very binary that was last measured on each board."""
    baseline = next(iter(plan.builds))
    last = {board: _last_measured(store, board) for board in plan.boards}
    cells = [
        cell.model_copy(update={"built": last[cell.board][0]}) if cell.build == baseline else cell
        for cell in plan.cells
    ]
    _, variant = last[cells[0].board]
    return plan.model_copy(update={"cells": tuple(cells), "builds": {**plan.builds, baseline: variant}})


def _last_measured(store: Store, board: str) -> tuple[BuildRecord, Variant]:
    """Of an experiment's builds, the working tree if that is among them, or else the last."""
    for earlier in (experiment.manifest for experiment in store.newest_first()):
        measured = {
            cell.build: cell.built
            for cell in earlier.cells
            if cell.board == board and cell.status == "ok" and cell.built
        }
        if measured:
            build = WORKING if WORKING in measured else list(measured)[-1]
            if artifacts.load(store.folder, measured[build].key):
                return measured[build], earlier.builds[build]
            break
    raise UsageError(
        "no-baseline",
        f"The store lacks the binary that was last measured on {board}.",
        "Run `profile` once first, or compare with a commit: --against HEAD.",
        stage="configure",
    )


def resumable(project: Project, store: Store) -> Experiment:
    """The newest experiment that was interrupted, or lost a board."""
    for experiment in store.newest_first():
        plan = experiment.manifest
        if plan.finished and all(cell.status != "board-failed" for cell in plan.cells):
            continue
        if plan.settings != _fingerprint(project.config.app):
            raise UsageError(
                "cannot-resume",
                f"[app] has changed since {plan.id} began, so new rounds would not match its old ones.",
                "Undo the change, or start a new experiment.",
                stage="configure",
            )
        return experiment
    message = f"Every experiment in {store.folder} is finished."
    raise UsageError("cannot-resume", message, "Leave out --resume to start a new one.", stage="configure")


def reopened(plan: Manifest) -> Manifest:
    """Give the boards that were lost another chance, and forget how they were lost."""
    lost = [cell for cell in plan.cells if cell.status == "board-failed"]
    cells = [cell.model_copy(update={"status": "pending"}) if cell in lost else cell for cell in plan.cells]
    places = {(cell.board, build) for cell in lost for build in (cell.build, None)}
    findings = [
        each
        for each in plan.findings
        if not (each.severity == "error" and (each.board, each.build) in places)
        and each.code != "board-not-released"
    ]
    return plan.model_copy(update={"cells": tuple(cells), "findings": tuple(findings), "finished": False})


def _fingerprint(app: App) -> str:
    """Of what shapes a run. `frame` and `skip` are in the manifest, and a limit may be raised."""
    return hashlib.sha256(app.model_dump_json(exclude={"frame", "skip", "timeout"}).encode()).hexdigest()[:16]
