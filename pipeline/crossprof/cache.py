"""What builds remember between runs, in the user's cache. Forgetting any of it costs only time."""

import fcntl
import hashlib
import json
import secrets
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from crossprof.resources import cache_folder


def digest(*parts: object) -> str:
    """A short name for any JSON values."""
    return hashlib.sha256(json.dumps(parts, sort_keys=True).encode()).hexdigest()[:20]


def entry(kind: str, *identity: object) -> Path:
    folder = cache_folder() / kind
    folder.mkdir(parents=True, exist_ok=True)
    return folder / f"{digest(*identity)}.json"


def read(path: Path) -> Any:
    try:
        return json.loads(path.read_bytes())
    except (FileNotFoundError, ValueError):
        return None


def write(path: Path, value: object) -> None:
    partial = path.with_suffix(f".{secrets.token_hex(4)}")
    partial.write_text(json.dumps(value))
    partial.replace(path)


@contextmanager
def locked(path: Path, on_wait: Callable[[], object]) -> Iterator[None]:
    """Excludes other threads and processes from a place, until its holder leaves or dies."""
    with path.with_suffix(".lock").open("w") as lock:
        try:
            fcntl.flock(lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except BlockingIOError:
            on_wait()
            fcntl.flock(lock, fcntl.LOCK_EX)
        yield
