"""What one build's folder on a board holds, and how a command is run in it."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path, PurePosixPath
from typing import Self

from crossprof import cache


@dataclass(frozen=True)
class ShippedFile:
    source: Path
    sha256: str
    size: int
    executable: bool

    @classmethod
    def at(cls, source: Path) -> Self:
        stat = source.stat()
        return cls(source, cache.file_hash(source), stat.st_size, bool(stat.st_mode & 0o100))


@dataclass(frozen=True)
class Layout:
    """One build's folder on the board. Its files are copies, so a program's writes never reach the cache."""

    folder: PurePosixPath
    files: Mapping[str, ShippedFile]
    links: Mapping[str, str]
    cwd: str
    env: Mapping[str, str]

    @property
    def launcher(self) -> PurePosixPath:
        """A script that runs its arguments in the program's folder and environment. It stays, for people."""
        return self.folder.with_name(f"{self.folder.name}.sh")

    def resolve(self, command: Sequence[str]) -> list[str]:
        """A command's program is found in this folder whatever `cwd` is, or else on the board's PATH."""
        program, *arguments = command
        if "/" in program or program in self.files or program in self.links:
            program = str(self.folder / program)
        return [program, *arguments]

    def launch(self, argv: Sequence[str]) -> list[str]:
        """Wrap a command so that it runs in the program's folder and environment.

        The program, its profiler, `prepare` and `check` are all wrapped here, and nowhere else.
        """
        return ["/bin/sh", str(self.launcher), *argv]
