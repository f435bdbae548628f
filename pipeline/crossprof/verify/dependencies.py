"""This module follows a file's needs through the shipped libraries, as the loader would.

Whatever it does not find among them must come from the board.
"""

import os
import re
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from pathlib import Path, PurePosixPath

from crossprof.model.libraries import LOADERS, Wanted
from crossprof.verify.elf import Elf

DRIVER = "libcuda.so.1"

_ORIGIN = re.compile(r"\$ORIGIN\b|\$\{ORIGIN\}")
_LOADER_NAMES = {PurePosixPath(path).name for path in LOADERS.values()}


@dataclass(frozen=True)
class Need:
    """A need is one library that one file asks for."""

    by: Elf
    wanted: Wanted
    shipped: Path | None  # the file here that the loader would take
    provider: Elf | None  # that file, unless it is no library for this machine
    optional: bool  # opened while the program runs, so the program starts without it


@dataclass(frozen=True)
class Chain:
    """A chain is one process: a program, or a library that nothing shipped loads, and all that it needs."""

    root: Elf
    needs: tuple[Need, ...]


def follow(
    root: Elf,
    library_path: Sequence[Path],
    read: Callable[[Path], Elf | None],
    uses_cuda: Callable[[Elf], bool],
) -> Chain:
    """Follow the needs of `root`. `library_path` lists the folders of the shipped libraries."""
    needs = []
    first: dict[str, Need] = {}  # A name is looked up once, by the first file to need it.
    queue = [(root, _expanded(root, root.rpath, is_root=True))]
    for elf, rpath in queue:
        # The loader searches RPATH before LD_LIBRARY_PATH, and RUNPATH after it.
        before = () if elf.runpath else rpath
        after = _expanded(elf, elf.runpath, is_root=elf is root)
        for name in _names(elf, uses_cuda(elf)):
            versions = elf.needs_versions.get(name, ())
            optional = name == DRIVER and name not in elf.needed
            if earlier := first.get(name):
                wanted = Wanted(name, versions, earlier.wanted.before, earlier.wanted.after)
                needs.append(Need(elf, wanted, earlier.shipped, earlier.provider, optional))
                continue
            shipped, provider = _search(name, elf, [*_here(before), *library_path, *_here(after)], read)
            wanted = Wanted(name, versions, _on_board(before), _on_board(after))
            first[name] = Need(elf, wanted, shipped, provider, optional)
            needs.append(first[name])
            if provider:
                queue.append((provider, (*_expanded(provider, provider.rpath, is_root=False), *rpath)))
    return Chain(root, tuple(needs))


def _names(elf: Elf, uses_cuda: bool) -> list[str]:
    """List the libraries that a file loads, leaving out the standard loader."""
    names = list(elf.needed)
    if elf.interpreter:
        names.append(elf.interpreter)
    if uses_cuda:
        names.append(DRIVER)
    return [name for name in dict.fromkeys(names) if PurePosixPath(name).name not in _LOADER_NAMES]


def _expanded(elf: Elf, folders: Sequence[str], *, is_root: bool) -> tuple[Path | str, ...]:
    """Expand $ORIGIN. A folder under it becomes a Path here, and any other stays a name on the board."""
    origin = str((elf.path.resolve() if is_root and elf.path.is_symlink() else elf.path).parent)
    return tuple(
        Path(os.path.normpath(_ORIGIN.sub(lambda _: origin, folder))) if _ORIGIN.match(folder) else folder
        for folder in folders
    )


def _here(folders: Sequence[Path | str]) -> list[Path]:
    return [folder for folder in folders if isinstance(folder, Path)]


def _on_board(folders: Sequence[Path | str]) -> tuple[str, ...]:
    return tuple(folder for folder in folders if isinstance(folder, str) and folder.startswith("/"))


def _search(
    name: str, by: Elf, folders: Sequence[Path], read: Callable[[Path], Elf | None]
) -> tuple[Path | None, Elf | None]:
    """Return the shipped file that the loader would take, and its contents if it is a usable library."""
    paths = _here(_expanded(by, [name], is_root=False)) if "/" in name else [it / name for it in folders]
    for path in filter(os.path.isfile, paths):
        library = read(path)
        if library is None or library.machine == by.machine:  # The loader passes over another machine's.
            return path, library
    # A link to an absolute path may well lead somewhere on the board.
    broken = (
        it for it in paths if os.path.lexists(it) and not (it.is_symlink() and it.readlink().is_absolute())
    )
    return next(broken, None), None
