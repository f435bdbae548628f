"""Keeps the caches on this machine within their limits, after each build and experiment."""

import time
from collections.abc import Sequence
from contextlib import suppress

from crossprof import cache
from crossprof.build import build_cache
from crossprof.model.findings import Failure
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
    with suppress(OSError):
        # Sizing the toolchains' packages takes a quarter of a second, and recent entries are spared anyway.
        last_time = cache.entry("trimmed")
        if not last_time.exists() or abs(time.time() - last_time.stat().st_mtime) > cache.IN_USE_S:
            last_time.touch()
            _trim_user_cache()


def _trim_user_cache() -> None:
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
        keys |= build_keys(manifest.cells if manifest.resumable else latest)
    return keys


def build_keys(cells: Sequence[Cell]) -> set[str]:
    """Return the keys under which the cache of builds has these cells' binaries and `tracked` files."""
    binaries = {cell.built.key for cell in cells if cell.built}
    return binaries | {cell.tracked for cell in cells if cell.tracked}
