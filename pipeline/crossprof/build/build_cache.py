"""Finished builds, kept in the store under their keys."""

import json
import secrets
import shutil
import stat
import time
from collections.abc import Collection, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from errno import EDQUOT, ENOSPC
from pathlib import Path

from crossprof import cache
from crossprof.model.findings import Finding, UsageError
from crossprof.model.manifest import BuildRecord, Record

LIMIT_BYTES = 5 * 10**9
_FILES, _LOG, _RECORD = "files", "build.log", "build.json"
_SHAPE = "shape.json"  # It is a file of its own because the first release refuses new keys in the record.
_ABANDONED_SECONDS = 86_400  # the longest that a build may take


@dataclass(frozen=True)
class Artifact:
    folder: Path  # the tree to ship
    record: BuildRecord
    findings: tuple[Finding, ...]
    log: Path


class _Stored(Record):
    record: BuildRecord
    findings: tuple[Finding, ...] = ()


def load(store: Path, key: str) -> Artifact | None:
    """Return a finished build, unless it has been removed or its files, links or modes have changed."""
    place = store / "builds" / key
    cache.mark_used(place)
    try:
        stored = _Stored.model_validate_json((place / _RECORD).read_bytes())
        whole = hashes(place / _FILES) == stored.record.files
        if (place / _SHAPE).exists():  # The first release wrote none.
            whole = whole and json.loads((place / _SHAPE).read_bytes()) == _shape(place / _FILES)
    except (OSError, ValueError):
        return None
    return Artifact(place / _FILES, stored.record, stored.findings, place / _LOG) if whole else None


def hashes(folder: Path) -> dict[str, str]:
    """Return the SHA-256 of each file in a folder."""
    return {
        str(path.relative_to(folder)): cache.file_hash(path)
        for path in sorted(folder.rglob("*"))
        if path.is_file() and not path.is_symlink()
    }


def _shape(folder: Path) -> dict[str, str]:
    """Return what hashes leave out: where each link leads, and which files may be run."""
    shape = {}
    for path in folder.rglob("*"):
        if path.is_symlink():
            shape[str(path.relative_to(folder))] = f"link to {path.readlink()}"
        elif path.is_file() and path.stat().st_mode & stat.S_IXUSR:
            shape[str(path.relative_to(folder))] = "executable"
    return shape


class Draft:
    """A build that nobody can load yet."""

    def __init__(self, store: Path, key: str) -> None:
        self.key = key
        self._final = store / "builds" / key
        self._place = self._final.with_name(f".{key}.{secrets.token_hex(4)}")
        self.folder = self._place / _FILES
        self.log = self._place / _LOG

    def finish(self, record: BuildRecord, findings: Sequence[Finding]) -> Artifact:
        stored = _Stored(record=record, findings=tuple(findings))
        (self._place / _RECORD).write_text(stored.model_dump_json(indent=1), encoding="utf-8")
        (self._place / _SHAPE).write_text(json.dumps(_shape(self.folder)), encoding="utf-8")
        cache.remove(self._final)
        self._place.rename(self._final)
        return Artifact(self._final / _FILES, record, stored.findings, self._final / _LOG)

    def keep_log(self) -> Path:
        """Where the log of a failed build stays."""
        return self.log.replace(self._final.with_suffix(".log"))


@contextmanager
def draft(store: Path, key: str) -> Iterator[Draft]:
    new = Draft(store, key)
    try:
        new.folder.mkdir(parents=True)
        new.log.touch()
        yield new
    except OSError as error:
        raise UsageError(
            "store-full" if error.errno in (ENOSPC, EDQUOT) else "store-unwritable",
            f"Cannot keep the build in {store}: {error}.",
            "Free some space, perhaps with `crossprof clean`, or name another folder with --store.",
            stage="build",
        ) from error
    finally:
        shutil.rmtree(new.folder.parent, ignore_errors=True)


def prune(store: Path, keep: Collection[str]) -> int:
    """Remove every other build, and the logs of failed ones. Return the bytes freed."""
    freed = 0
    for place in _removable(store):
        if place.name not in keep:
            freed += cache.size(place)
            cache.remove(place)
    return freed


def trim(store: Path, keep: Collection[str], limit: int = LIMIT_BYTES) -> int:
    """Remove the least recently used other builds and logs, down to a limit. Return the bytes freed."""
    return cache.trim(_removable(store), limit, {store / "builds" / key for key in keep})


def _removable(store: Path) -> list[Path]:
    """List all that is in builds/ but the drafts that may still be under way."""
    abandoned_before = time.time() - _ABANDONED_SECONDS
    return [
        place
        for place in (store / "builds").glob("*")
        if not place.name.startswith(".") or place.lstat().st_mtime < abandoned_before
    ]
