"""Removes what experiments leave behind and can make again, for `clean`."""

from contextlib import closing
from pathlib import Path

from rich.filesize import decimal

from crossprof import cache
from crossprof.board import workdir
from crossprof.board.jobs.lease import Lease
from crossprof.board.link.connect import connect
from crossprof.board.probe.facts import survey
from crossprof.build import build_cache
from crossprof.docker_engine import Engine
from crossprof.experiment.cache_limits import build_keys
from crossprof.model import config
from crossprof.model.events import Notify
from crossprof.model.findings import BuildError
from crossprof.resources import cache_folder
from crossprof.store import Store


def prune_store(store: Store, keep: int) -> str:
    """An unfinished experiment keeps all that it has, since it may be running, or be resumed."""
    newest_first = store.experiments()[::-1]
    keys, freed = set(), 0
    for age, experiment in enumerate(newest_first):
        if age < keep or not experiment.manifest.finished:
            keys |= build_keys(experiment.manifest.cells)
        else:
            freed += _remove(experiment.folder / "raw")
    return f"freed {decimal(freed + build_cache.prune(store.folder, keys))}"


def prune_engine(project: config.Project, *, everything: bool) -> str:
    downloads = f", and {decimal(_empty_cache())} of downloads" if everything else ""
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
        hold = Lease(link, board, settings, notify)
        try:
            hold.take("clean")
            return f"freed {decimal(workdir.prune(link, hold.workdir, hold.folder))}"
        finally:
            hold.release()


def _empty_cache() -> int:
    """Remove the cache's folders, but for the results of `demo --host`.

    The salt is a file, and stays too, so that the builds in every store keep their keys.
    """
    return sum(_remove(path) for path in list(cache_folder().glob("*")) if path.name != "demo-store")


def _remove(folder: Path) -> int:
    if folder.is_symlink() or not folder.is_dir():
        return 0
    size = cache.size(folder)
    cache.remove(folder)
    return size
