"""Lays out what the builder answered with as the folder to ship."""

import os
import shutil
import tarfile
from collections.abc import Iterable
from dataclasses import dataclass
from pathlib import Path, PurePosixPath
from typing import IO

from crossprof.build.snapshot import Snapshot, version

_RECORDS = ("commands", "configure.log", "prefix", "versions")


@dataclass(frozen=True)
class Records:
    commands: str = ""
    configure_log: str = ""
    compilers: str = ""


def unpack(answer: IO[bytes], work: PurePosixPath, snapshot: Snapshot, folder: Path) -> Records:
    answer.seek(0)
    with tarfile.open(fileobj=answer, mode="r:") as archive:
        members = {member.name: member for member in archive}
        texts = {name: _open(archive, members.pop(name)).read().decode(errors="replace") for name in _RECORDS}
        roots = [f"stage{texts['prefix'].strip()}", "stage", "build", f"src/{snapshot.source}", "src"]
        links = {}
        for name, member in members.items():
            path = folder / _shipped_as(name, roots)
            if member.issym():
                target = os.path.normpath((work / name).parent / member.linkname)
                if target.startswith(f"{work}/") and name.removeprefix("src/") not in snapshot.versions:
                    links[path] = folder / _shipped_as(target.removeprefix(f"{work}/"), roots)
            elif not path.exists():
                path.parent.mkdir(parents=True, exist_ok=True)
                with path.open("wb") as file:
                    shutil.copyfileobj(_open(archive, member), file)
                path.chmod(0o755 if member.mode & 0o100 else 0o644)
                if name.startswith("src/") and snapshot.versions.get(name.removeprefix("src/")) == version(
                    path
                ):
                    path.unlink()  # a source that was edited, not a product
    _link(links)
    return Records(texts["commands"], texts["configure.log"], texts["versions"])


def _open(archive: tarfile.TarFile, member: tarfile.TarInfo) -> IO[bytes]:
    stream = archive.extractfile(member)
    assert stream, member.name
    return stream


def _shipped_as(name: str, roots: Iterable[str]) -> PurePosixPath:
    """A path under the first of the roots that it is in."""
    path = PurePosixPath(os.path.normpath(name))
    return next((path.relative_to(root) for root in roots if path.is_relative_to(root)), path)


def _link(links: dict[Path, Path]) -> None:
    """Make those that lead to a shipped file, perhaps through one another, as SONAME links do."""
    while ready := [path for path, target in links.items() if target.is_file()]:
        for path in ready:
            target = links.pop(path)
            if not path.exists():
                path.parent.mkdir(parents=True, exist_ok=True)
                path.symlink_to(os.path.relpath(target, path.parent))
