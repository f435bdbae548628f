"""This module keeps build trees and copies of boards' files within a size limit.

Docker is slow to measure a volume and does not say when one was used, so each has an entry in our cache.
"""

import json
from contextlib import suppress
from pathlib import Path
from typing import Literal

from crossprof import cache
from crossprof.docker_engine import Engine

LIMIT_BYTES = 40 * 10**9

Kind = Literal["volume", "image", "folder"]


def _endpoint(engine: Engine | None) -> str | None:
    """Return the engine's address, or None for the folders of host builds."""
    return engine.endpoint if engine else None


def _entry(engine: Engine | None, name: str) -> Path:
    return cache.entry("storage", _endpoint(engine), name)


def mark_used(engine: Engine | None, name: str) -> None:
    cache.mark_used(_entry(engine, name))


def record(engine: Engine | None, kind: Kind, name: str, size: int, limit: int = LIMIT_BYTES) -> None:
    """Note the size of something just used, and remove the least recently used things beyond the limit."""
    endpoint, own = _endpoint(engine), _entry(engine, name)
    cache.write(own, {"endpoint": endpoint, "kind": kind, "name": name, "size": size})
    kinds, usages = {}, []
    for path in own.parent.glob("*.json"):
        with suppress(FileNotFoundError, ValueError):  # `cache.read` would count as a use.
            entry = json.loads(path.read_bytes())
            if entry["endpoint"] == endpoint:
                kinds[entry["name"]] = entry["kind"]
                usages.append(cache.Usage(entry["name"], path.stat().st_mtime, entry["size"]))
    for usage in cache.surplus(usages, limit):
        if engine is None:
            cache.remove(Path(usage.name))
        elif kinds[usage.name] == "image":
            engine.remove_image(usage.name)
        else:
            engine.remove_volume(usage.name)
        _entry(engine, usage.name).unlink(missing_ok=True)
