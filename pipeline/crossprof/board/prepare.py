"""The board's cache of what `prepare` makes, such as a TensorRT engine."""

import hashlib
import json
from collections.abc import Sequence
from fnmatch import fnmatchcase
from pathlib import PurePosixPath
from shlex import join, quote

from crossprof.board import workdir
from crossprof.board.deploy import Layout
from crossprof.board.hold import Hold
from crossprof.board.link import Completed
from crossprof.config import Prepare
from crossprof.findings import UsageError

_ABSENT = 3


def cache_key(prepare: Prepare, layout: Layout, *context: str | None) -> str:
    """Changes with the command, its declared inputs, and the context: the board and its libraries."""
    inputs: dict[str, str] = {}
    for pattern in (str(PurePosixPath(each)) for each in prepare.inputs):
        matches = [
            path
            for path in layout.files
            if fnmatchcase(path, pattern) or f"{path}/".startswith(f"{pattern}/")
        ]
        if not matches:
            message = f"The input {pattern!r} of `prepare` matches no deployed file."
            raise UsageError(
                "no-match", message, "Add the file to `files`, or correct the name.", stage="prepare"
            )
        inputs |= {path: layout.files[path].sha256 for path in matches}
    described = json.dumps([prepare.run, prepare.outputs, sorted(inputs.items()), context])
    return hashlib.sha256(described.encode()).hexdigest()[:24]


def restore(hold: Hold, key: str, layout: Layout) -> dict[str, str] | None:
    """Copy the cached outputs into a build's folder and return their hashes, or None if there are none."""
    done = _run(
        hold,
        f"""
        cd prepared/{key} 2>/dev/null || exit {_ABSENT}
        cp -a --reflink=auto --remove-destination files/. {quote(str(layout.folder))}
        cat hashes""",
    )
    if done.status == _ABSENT:
        return None
    lines = workdir.checked(done, hold.workdir, "prepare").stdout.splitlines()
    return {path: digest for digest, path in (line.split("  ", 1) for line in lines)}


def save(hold: Hold, key: str, layout: Layout, outputs: Sequence[str]) -> list[str]:
    """Cache the outputs from a build's folder. If any is missing, return those and cache nothing."""
    paths = join(f"./{PurePosixPath(output)}" for output in outputs)
    done = _run(
        hold,
        f"""
        cache=$PWD/prepared/{key}
        cd {quote(str(layout.folder))}
        for path in {paths}; do [ -e "$path" ] || {{ echo "$path"; absent=1; }}; done
        [ -z "${{absent:-}}" ] || exit 0
        rm -rf "$cache" "$cache.new"; mkdir -p "$cache.new/files"
        cp -aL --reflink=auto --parents {paths} "$cache.new/files"
        (cd "$cache.new/files"; find . -type f -exec sha256sum {{}} + | sed 's|  \\./|  |' >../hashes)
        mv "$cache.new" "$cache" """,
    )
    return workdir.checked(done, hold.workdir, "prepare").stdout.splitlines()


def _run(hold: Hold, script: str) -> Completed:
    return hold.persist(lambda: hold.link.run(f"set -e; cd {quote(str(hold.workdir))}{script}", timeout=1800))
