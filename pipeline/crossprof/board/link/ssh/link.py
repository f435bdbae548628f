"""Runs scripts on a board over SSH."""

import threading
from dataclasses import replace
from pathlib import Path
from typing import IO

from crossprof.board.link.exchange import NoShell, Silence, exchange
from crossprof.board.link.protocol import Completed, LinkLost
from crossprof.board.link.ssh.config import route
from crossprof.board.link.ssh.connection import Connection
from crossprof.model.events import Notify, silent

_NO_STATUS = -1  # Paramiko gives this both for a lost connection and for a shell that a signal killed.


class SshLink:
    """A link that connects on first use, and again after the connection was lost."""

    def __init__(self, host: str, notify: Notify, config: Path | None) -> None:
        self.host = host
        self._notify = notify
        self._config = config
        self._connection: Connection | None = None
        self._connecting = threading.Lock()
        self._has_worked = False

    def run(
        self,
        script: str,
        *,
        stdin: bytes | IO[bytes] = b"",
        stdout: IO[bytes] | None = None,
        timeout: float = 60,
    ) -> Completed:
        connection, shell = self._connected(), None
        try:
            if (shell := connection.shell(timeout)) is not None:
                done = exchange(shell, script, stdin, stdout, timeout)
                # A status can overtake the last of the output, so only the end of that proves it whole.
                if shell.eof_received and (done.status != _NO_STATUS or connection.answers()):
                    self._has_worked = True
                    return replace(done, status=done.status % 256)
        except Silence as silence:
            # A login that has worked before is only slow, and is worth another try.
            waits = silence.login is not None and not self._has_worked and connection.answers()
            connection.close()
            if waits:
                raise NoShell("a start-up file waits and never lets a command run", silence.login) from None
            raise self._lost(f"{self.host} has been silent for {silence.seconds:g} s.") from None
        except NoShell:
            if shell is not None and shell.eof_received:
                raise
        finally:
            if shell is not None:
                connection.release(shell)
        connection.close()
        raise self._lost(f"The connection to {self.host} was lost.")

    def close(self) -> None:
        if self._connection:
            self._connection.close()

    def _connected(self) -> Connection:
        with self._connecting:
            if not (self._connection and self._connection.alive):
                self.close()
                self._connection = Connection(route(self.host, self._config), self._notify)
                # Whoever answered may be gone when the link drops, so a reconnection asks nothing.
                self._notify = silent
            return self._connection

    def _lost(self, message: str) -> LinkLost:
        return LinkLost("link-lost", message, "Check the network and the board's power, and try again.")
