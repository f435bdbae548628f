"""Removes what experiments leave behind and can make again. Each function says what it did."""

import shutil
from contextlib import closing
from pathlib import Path

from rich.filesize import decimal

from crossprof import config
from crossprof.board import workdir
from crossprof.board.connect import connect
from crossprof.board.hold import Hold
from crossprof.board.probe import survey
from crossprof.build import artifacts
from crossprof.engine import Engine
from crossprof.events import Notify
from crossprof.findings import BuildError
from crossprof.resources import cache_folder
from crossprof.store import Store


def prune_store(store: Store, keep: int) -> str:
    """An unfinished experiment keeps all that it has, since it may be running, or be resumed."""
    newest_first = store.experiments()[::-1]
    keys, freed = set(), 0
    for age, experiment in enumerate(newest_first):
        if age < keep or not experiment.manifest.finished:
            keys |= {cell.built.key for cell in experiment.manifest.cells if cell.built}
        else:
            freed += _remove(experiment.folder / "raw")
    return f"freed {decimal(freed + artifacts.prune(store.folder, keys))}"


def prune_engine(project: config.Project, *, everything: bool) -> str:
    downloads = f", and {decimal(_remove(cache_folder()))} of downloads" if everything else ""
    try:
        engine = Engine.connect()
    except BuildError:
        return f"not running{downloads}"
    labels = None if everything else {"crossprof.project": str(project.folder)}
    removed = len(engine.clean(labels=labels, images=everything))
    return f"removed {removed} of its {'volumes and images' if everything else 'volumes'}{downloads}"


def prune_board(settings: config.Board, notify: Notify) -> str:
    """Under the lock, so that nobody's running experiment loses its files."""
    with closing(connect(settings.host, notify)) as link:
        board, _ = survey(link, settings)
        hold = Hold(link, board, settings, notify)
        try:
            hold.take("clean")
            return f"freed {decimal(workdir.prune(link, hold.workdir, hold.folder))}"
        finally:
            hold.release()


def _remove(folder: Path) -> int:
    if folder.is_symlink() or not folder.is_dir():
        return 0
    size = sum(path.lstat().st_size for path in folder.rglob("*") if not path.is_dir())
    shutil.rmtree(folder)
    return size
