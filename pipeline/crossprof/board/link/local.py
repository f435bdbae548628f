"""Runs scripts on this machine, for a laptop with a GPU or for crossprof on the board itself."""

import os
import signal
import subprocess
from contextlib import suppress
from typing import IO

from crossprof.board.link.exchange import START, Silence, exchange
from crossprof.board.link.protocol import Completed, LinkLost

LOCAL = "local"


class _Shell:
    """A child process with the methods of a Paramiko channel, so that `exchange` serves both."""

    def __init__(self) -> None:
        # It gets its own session, as under sshd, so that Ctrl-C is ours and sudo finds no terminal.
        pipe = subprocess.PIPE
        self._process = subprocess.Popen(
            START, stdin=pipe, stdout=pipe, stderr=pipe, bufsize=0, start_new_session=True
        )
        assert self._process.stdin and self._process.stdout and self._process.stderr
        self._stdin = self._process.stdin
        self.shutdown_write = self._stdin.close
        self.recv = self._process.stdout.read
        self.recv_stderr = self._process.stderr.read

    def sendall(self, data: bytes) -> None:
        while data:
            data = data[self._stdin.write(data) :]

    def recv_exit_status(self) -> int:
        status = self._process.wait()
        return status if status >= 0 else 255

    def kill(self) -> None:
        with suppress(ProcessLookupError, PermissionError):
            os.killpg(self._process.pid, signal.SIGKILL)


class LocalLink:
    """The link of `host = "local"`. It starts a shell for each script."""

    host = LOCAL

    def run(
        self,
        script: str,
        *,
        stdin: bytes | IO[bytes] = b"",
        stdout: IO[bytes] | None = None,
        timeout: float = 60,
    ) -> Completed:
        shell = _Shell()
        try:
            return exchange(shell, script, stdin, stdout, timeout)
        except Silence as silence:
            shell.kill()
            raise LinkLost(
                "link-lost",
                f"A command on this machine did nothing for {silence.seconds:g} s.",
                "Check for a full or hung disk, and try again.",
            ) from None
        except BaseException:
            shell.kill()
            raise

    def close(self) -> None:
        """There is nothing to close."""
