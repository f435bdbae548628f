"""The verifier's questions about a board's shared libraries, and the answers of the board's loader."""

from collections.abc import Collection
from dataclasses import dataclass
from typing import Protocol

LOADERS = {"aarch64": "/lib/ld-linux-aarch64.so.1", "x86_64": "/lib64/ld-linux-x86-64.so.2"}


@dataclass(frozen=True)
class Wanted:
    """A library that a program needs, with the symbol versions it needs and the folders it searches."""

    name: str
    versions: tuple[str, ...] = ()
    before: tuple[str, ...] = ()  # the folders of an RPATH, which comes before LD_LIBRARY_PATH
    after: tuple[str, ...] = ()  # the folders of a RUNPATH, which comes after it


@dataclass(frozen=True)
class VersionNeed:
    """A symbol version that one of the board's libraries asks of another."""

    path: str
    library: str
    version: str
    met: bool


@dataclass(frozen=True)
class Library:
    """What the board's loader made of a wanted library."""

    path: str | None  # None if it cannot be loaded
    problem: str | None  # in the loader's words, where the reason is other than its absence
    lacks: tuple[str, ...]  # the wanted versions that it does not have
    offers: tuple[str, ...]  # the versions that it has in their place
    loads: tuple[str, ...]  # the names of its whole chain, whether or not they were found
    misses: tuple[str, ...]  # those of its chain that were not found
    needs: tuple[VersionNeed, ...]


class LibraryLookup(Protocol):
    """Anything that can find libraries as a board's loader would."""

    def find(self, wanted: Collection[Wanted], machine: str) -> dict[Wanted, Library] | None:
        """Look the libraries up. Return None if the board has no loader for that machine."""
