"""Removes what experiments leave behind and can make again: by itself past a limit, or all for `clean`."""

import time
from collections.abc import Sequence
from contextlib import closing, suppress
from pathlib import Path

from rich.filesize import decimal

from crossprof import cache
from crossprof.board import workdir
from crossprof.board.jobs.lease import Lease
from crossprof.board.link.connect import connect
from crossprof.board.probe.probe import survey
from crossprof.build import build_cache
from crossprof.docker_engine import Engine
from crossprof.model import config
from crossprof.model.events import Notify
from crossprof.model.findings import BuildError, Failure
from crossprof.model.manifest import Cell
from crossprof.resources import cache_folder
from crossprof.store import Store

# These are folders of the user's cache. Builds trim their own workspaces and copies of boards.
LIMIT_BYTES = {
    "packages": 5 * 10**9,
    "snapshots": 5 * 10**9,
    "conda-index": 500 * 10**6,
    "digests": 100 * 10**6,
    "profilers": 10 * 10**6,
    "smoke-tests": 10 * 10**6,
}
LOCK_LIFE_S = 30 * 86_400


def trim_caches(store: Store, builds_limit: int = build_cache.LIMIT_BYTES) -> None:
    """Bring the caches on this machine within their limits. A cache that cannot be trimmed fails nothing."""
    with suppress(OSError, Failure):
        if cache.size(store.folder / "builds") > builds_limit:  # Only then are the manifests worth reading.
            build_cache.trim(store.folder, _needed_builds(store), builds_limit)
    for kind, limit in LIMIT_BYTES.items():
        with suppress(OSError):
            entries = (path for path in (cache_folder() / kind).iterdir() if path.suffix != ".lock")
            cache.trim(entries, limit)
    for lock in cache_folder().glob("*/*.lock"):
        with suppress(OSError, cache.Busy):
            if lock.stat().st_mtime < time.time() - LOCK_LIFE_S:
                with cache.locked(lock, timeout=0):
                    lock.unlink()


def _needed_builds(store: Store) -> set[str]:
    """Return the keys of the builds that `--resume` or `--against latest` may ask for."""
    keys: set[str] = set()
    boards_seen: set[str] = set()
    for manifest in (experiment.heading for experiment in store.newest_first()):
        measured = [cell for cell in manifest.cells if cell.status == "ok" and cell.built]
        latest = [cell for cell in measured if cell.board not in boards_seen]
        boards_seen |= {cell.board for cell in measured}
        resumable = not manifest.finished or any(cell.status == "board-failed" for cell in manifest.cells)
        keys |= _build_keys(manifest.cells if resumable else latest)
    return keys


def _build_keys(cells: Sequence[Cell]) -> set[str]:
    binaries = {cell.built.key for cell in cells if cell.built}
    return binaries | {cell.tracked for cell in cells if cell.tracked}


def prune_store(store: Store, keep: int) -> str:
    """An unfinished experiment keeps all that it has, since it may be running, or be resumed."""
    newest_first = store.experiments()[::-1]
    keys, freed = set(), 0
    for age, experiment in enumerate(newest_first):
        if age < keep or not experiment.manifest.finished:
            keys |= _build_keys(experiment.manifest.cells)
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
