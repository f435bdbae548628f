"""A job for job.sh to run, and what it leaves behind."""

import io
import math
import shlex
import tarfile
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Literal, Self, cast

Ending = Literal["exited", "stopped", "hung"]


@dataclass(frozen=True)
class Cooling:
    below_c: float
    limit_s: float


@dataclass(frozen=True)
class Window:
    """Once a file in TMPDIR matches `cue`, the program has this long left.

    The cue is made of letters, digits and `.*_-`.
    """

    cue: str
    seconds: float


@dataclass(frozen=True)
class Job:
    """Commands run in turn. The first one's status is the job's."""

    commands: Sequence[Sequence[str]]
    limit_s: float  # then the program is stopped, gently at first
    window: Window | None = None
    report_limit_s: float = 30  # how long a profiler may outlast the program
    env: Mapping[str, str] | None = None
    as_root: bool = False
    measured: Cooling | None = None  # a measured job waits for a cool board, and records its conditions

    @property
    def longest_s(self) -> float:
        """All of its deadlines, end to end."""
        cooling_s = self.measured.limit_s if self.measured else 0
        return cooling_s + self.limit_s + (self.window.seconds if self.window else 0) + self.report_limit_s

    def archive(self) -> bytes:
        """Pack the script, and the words that `read_job` in job.sh expects. Root may read those words."""
        cooling, window = self.measured or Cooling(0, 0), self.window or Window("", 0)
        numbers = [
            self.as_root,
            self.measured is not None,
            self.limit_s,
            window.seconds,
            self.report_limit_s,
            max(cooling.below_c, 0) * 1000,
            cooling.limit_s,
        ]
        request = " ".join([*(str(math.ceil(number)) for number in numbers), window.cue])
        first, *rest = map(shlex.join, self.commands)
        command = "\n".join([exports(self.env or {}), first, "status=$?", *rest, "exit $status\n"])
        return pack({"request": request, "command": command})


@dataclass(frozen=True)
class JobResult:
    """A finished job, from its folder as fetched to this machine."""

    folder: Path
    ending: Ending  # stopped: the program reached the job's limit. hung: the profiler reached its own
    status: int
    free_bytes: int
    seconds: float
    output: str  # the end of it

    @classmethod
    def read(cls, folder: Path) -> Self:
        ending, status, free_kb = _text(folder / "status").split()
        start, end = map(float, _text(folder / "uptime").split() or (0, 0))
        output = _text(folder / "output")
        return cls(folder, cast(Ending, ending), int(status), int(free_kb) * 1024, end - start, output)

    @property
    def out(self) -> Path:
        return self.folder / "out"

    def text(self, name: str) -> str:
        return _text(self.folder / name)


def _text(path: Path) -> str:
    return path.read_bytes().decode(errors="replace") if path.exists() else ""


def assignments(**values: object) -> str:
    """Shell variables. False and None are empty."""
    return "".join(
        f"{name}={shlex.quote('' if value is None or value is False else str(value))}\n"
        for name, value in values.items()
    )


def exports(env: Mapping[str, str]) -> str:
    """Values travel in files, never on a command line, since they may be secrets."""
    return "".join(f"export {name}={shlex.quote(value)}\n" for name, value in env.items())


def pack(files: Mapping[str, str]) -> bytes:
    buffer = io.BytesIO()
    with tarfile.open(fileobj=buffer, mode="w") as archive:
        for name, text in files.items():
            content = text.encode(errors="surrogateescape")
            entry = tarfile.TarInfo(name)
            entry.size, entry.mode = len(content), 0o644
            archive.addfile(entry, io.BytesIO(content))
    return buffer.getvalue()
