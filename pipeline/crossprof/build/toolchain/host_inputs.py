"""This module watches the files outside a project that its host builds have read, such as system headers.

A container's files are all in its image's id. This machine's are too many to hash, so only those that a
build read, or looked for, are watched. A change to one starts a new generation, which is part of the key.
"""

import os
import secrets
import stat
from collections.abc import Iterable
from pathlib import Path

from crossprof import cache

_CHANGING = ("/proc/", "/sys/", "/dev/", "/run/", "/etc/")


def generation(project: Path) -> str:
    """Return a token that stays the same for as long as the watched files do."""
    entry = cache.entry("host-inputs", str(project))
    with cache.locked(entry):
        known = cache.read(entry)
        if not known or any(_stamp(path) != stamp for path, stamp in known["stamps"].items()):
            known = {"generation": secrets.token_hex(8), "stamps": {}}
            cache.write(entry, known)
    return str(known["generation"])


def watch(project: Path, paths: Iterable[str], started_ns: int) -> None:
    """Add the files that a build has read. One that changed during the build will count as changed again."""
    entry = cache.entry("host-inputs", str(project))
    with cache.locked(entry):
        if known := cache.read(entry):
            for path in paths:
                if not path.startswith(_CHANGING) and path not in known["stamps"]:
                    stamp = _stamp(path)
                    known["stamps"][path] = [] if stamp and stamp[-1] >= started_ns else stamp
            cache.write(entry, known)


def _stamp(path: str) -> list[int] | None:
    """Return what shows a change to a file, or None if there is no such file."""
    try:
        status = os.stat(path)  # noqa: PTH116 (there are thousands, and a Path for each is slow)
    except OSError:
        return None
    return [status.st_ino, status.st_size, status.st_ctime_ns] if stat.S_ISREG(status.st_mode) else None
