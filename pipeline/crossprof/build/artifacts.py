"""Finished builds, kept in the store under their keys."""

import hashlib
import secrets
import shutil
import time
from collections.abc import Collection, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from errno import EDQUOT, ENOSPC
from pathlib import Path

from pydantic import ValidationError

from crossprof.findings import Finding, UsageError
from crossprof.manifest import BuildRecord, Record

_FILES, _LOG, _RECORD = "files", "build.log", "build.json"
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
    """A finished build, unless it has been pruned or damaged."""
    place = store / "builds" / key
    try:
        stored = _Stored.model_validate_json((place / _RECORD).read_bytes())
        whole = hashes(place / _FILES) == stored.record.files
    except (OSError, ValidationError):
        return None
    return Artifact(place / _FILES, stored.record, stored.findings, place / _LOG) if whole else None


def hashes(folder: Path) -> dict[str, str]:
    found = {}
    for path in sorted(folder.rglob("*")):
        if path.is_file() and not path.is_symlink():
            with path.open("rb") as stream:
                found[str(path.relative_to(folder))] = hashlib.file_digest(stream, "sha256").hexdigest()
    return found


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
        shutil.rmtree(self._final, ignore_errors=True)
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
    """Remove every other build, and the logs of failed ones. Returns the bytes freed."""
    freed = 0
    for place in (store / "builds").glob("*"):
        under_way = place.name.startswith(".") and place.stat().st_mtime > time.time() - _ABANDONED_SECONDS
        if place.name in keep or under_way:
            continue
        freed += sum(path.lstat().st_size for path in (place, *place.rglob("*")) if not path.is_dir())
        if place.is_dir() and not place.is_symlink():
            shutil.rmtree(place)
        else:
            place.unlink()
    return freed
