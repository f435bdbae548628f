"""A link runs a script on a board, with bytes in and out. crossprof needs no more from a connection."""

from dataclasses import dataclass
from typing import IO, Protocol

from crossprof.model.findings import BoardError


@dataclass(frozen=True)
class Completed:
    """The exit status and the output of a script."""

    status: int
    stdout: str  # empty where it went to a stream
    stderr: str


class LinkLost(BoardError):
    """The connection dropped or stalled. The script may or may not have run."""


class Link(Protocol):
    """A connection to a board, which threads may share. After `LinkLost`, the next call connects again."""

    @property
    def host(self) -> str: ...

    def run(
        self,
        script: str,
        *,
        stdin: bytes | IO[bytes] = b"",
        stdout: IO[bytes] | None = None,
        timeout: float = 60,
    ) -> Completed:
        """Run a POSIX shell script in the home folder, whatever the login shell.

        It has the C locale, and of the login's variables only HOME, PATH and SSH_CONNECTION. What a login
        prints is no part of the output. `timeout` bounds the time in which no byte moves in either
        direction, so that a long transfer needs no estimate.
        """

    def close(self) -> None: ...
