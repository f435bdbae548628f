"""This module copies a plan's input files to the cache, so that the user may go on editing them.

A copy is named by its hash and checked when it is used. Where there is no copy, the original serves for as
long as it is unchanged.
"""

import os
import secrets
import shutil
from collections.abc import Callable, Mapping
from contextlib import suppress
from pathlib import Path

from crossprof import cache
from crossprof.resources import cache_folder

MAX_FILE_BYTES = 100 * 10**6
MAX_BYTES = 500 * 10**6  # for a plan's sources, and again for its data


def keep(files: Mapping[str, Path]) -> None:
    """Copy these files under their hashes, the smallest first, as far as the limits allow.

    A link is kept as a file that holds its target's name, as git keeps it.
    """
    room = MAX_BYTES
    smallest_first = sorted((path.lstat().st_size, digest, path) for digest, path in files.items())
    for size, digest, source in smallest_first:
        if size > min(room, MAX_FILE_BYTES):
            break
        room -= size
        if _path_of(digest).exists():
            cache.mark_used(_path_of(digest))
        else:
            with suppress(OSError):  # A full or read-only cache only means that there is no copy.
                _copy(source, _path_of(digest))


def find(digest: str, hash_of: Callable[[Path], str]) -> Path | None:
    """Return the copy with this hash, unless there is none or it is damaged."""
    copy = _path_of(digest)
    with suppress(OSError):
        if hash_of(copy) == digest:
            cache.mark_used(copy)
            return copy
        copy.unlink()
    return None


def _path_of(digest: str) -> Path:
    return cache_folder() / "snapshots" / digest


def _copy(source: Path, copy: Path) -> None:
    copy.parent.mkdir(parents=True, exist_ok=True)
    partial = copy.with_name(f".{secrets.token_hex(8)}")
    try:
        partial.touch(mode=0o600)
        if source.is_symlink():
            partial.write_bytes(os.fsencode(source.readlink()))
        else:
            shutil.copyfile(source, partial)
        partial.replace(copy)
    finally:
        partial.unlink(missing_ok=True)
