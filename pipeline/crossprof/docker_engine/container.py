"""Runs commands in a container, with their input and output as streams."""

import socket
import threading
import time
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import closing, suppress
from typing import IO

import docker
from docker.errors import APIError, DockerException, NotFound

from crossprof.docker_engine.connection import translated
from crossprof.docker_engine.stream import STDOUT, Stream, stream_of
from crossprof.model.findings import BuildError

OnLine = Callable[[str], object]

_LONGEST_LINE = 1 << 20
_REMOVAL_SECONDS = 60


def ignore(line: str) -> None:
    """Drop a line of output."""


class _Lines:
    """Cuts a stream of bytes into lines of bounded length."""

    def __init__(self, on_line: OnLine) -> None:
        self._on_line = on_line
        self._rest = b""

    def write(self, data: bytes) -> None:
        *lines, self._rest = (self._rest + data).split(b"\n")
        for line in lines:
            self._on_line(line.decode(errors="replace"))
        if len(self._rest) > _LONGEST_LINE:
            self.close()

    def close(self) -> None:
        if self._rest:
            self.write(b"\n")


class Container:
    """A running container, which does nothing but the commands given to it."""

    def __init__(self, api: docker.APIClient, endpoint: str, name: str) -> None:
        self._api = api
        self._endpoint = endpoint
        self.id = name

    def run(
        self,
        command: Sequence[str],
        *,
        env: Mapping[str, str] | None = None,
        cwd: str | None = None,
        stdin: IO[bytes] | None = None,
        stdout: IO[bytes] | None = None,
        on_line: OnLine = ignore,
        timeout: float | None = None,
    ) -> int:
        """Run a command as root, and return its exit status. Running out of time ends the container.

        `on_line` gets standard error, and standard output unless `stdout` takes it.
        """
        with translated(self._endpoint):
            process = self._api.exec_create(
                self.id, list(command), stdin=bool(stdin), environment=dict(env or {}), workdir=cwd, user="0"
            )["Id"]
            stream = stream_of(self._api.exec_start(process, socket=True))
        failures: list[Exception] = []
        feeder = threading.Thread(target=self._feed, args=(stdin, stream, failures), daemon=True)
        deadline = threading.Timer(
            timeout or threading.TIMEOUT_MAX, self._expire, (timeout, stream, failures)
        )
        deadline.daemon = True
        try:
            feeder.start()
            deadline.start()
            with closing(_Lines(on_line)) as out, closing(_Lines(on_line)) as err:
                for channel, data in self._frames(stream):
                    sink = (stdout or out) if channel == STDOUT else err
                    sink.write(data)
        finally:
            deadline.cancel()
            stream.close()
        if failures:
            raise failures[0]
        return self._exit_status(process)

    def port(self, inner: int) -> int:
        """Return the port on loopback at which one of the container's is published."""
        with translated(self._endpoint):
            return int(self._api.port(self.id, inner)[0]["HostPort"])

    def remove(self) -> None:
        """Remove the container, and raise nothing.

        An error here would hide why we are leaving, and the lifeline removes the container anyway.
        """
        with suppress(DockerException, OSError):
            try:
                self._api.remove_container(self.id, force=True, v=True)
            except APIError:  # The engine's own removal came first.
                self._api.wait(self.id, condition="removed", timeout=_REMOVAL_SECONDS)

    def _frames(self, stream: Stream) -> Iterator[tuple[int, bytes]]:
        """Yield the output, translating errors in reading it.

        Errors in storing it are not the engine's, so they are left as they are.
        """
        with translated(self._endpoint):
            yield from stream.frames()

    def _feed(self, stdin: IO[bytes] | None, stream: Stream, failures: list[Exception]) -> None:
        """Send the command its input. This runs in a thread, so errors go to `failures`."""
        if stdin is None:
            return
        try:
            while chunk := stdin.read(1 << 20):
                try:
                    stream.send(chunk)
                except OSError:
                    return  # The command has ended, and its status tells the rest.
        except Exception as error:
            failures.append(error)
        with suppress(OSError):
            stream.shutdown(socket.SHUT_WR)

    def _expire(self, timeout: float, stream: Stream, failures: list[Exception]) -> None:
        """End a command that has run out of time."""
        message = f"A command in the container was stopped after {timeout:g} s."
        failures.append(BuildError("timed-out", message, "Raise `timeout` under [build].", stage="build"))
        self.remove()
        with suppress(OSError):  # An engine that hangs would not close the stream.
            stream.shutdown(socket.SHUT_RDWR)

    def _exit_status(self, process: str) -> int:
        with translated(self._endpoint):
            try:
                while (state := self._api.exec_inspect(process))["Running"]:
                    time.sleep(0.01)
            except NotFound:  # Somebody removed the container, which kills what runs in it.
                return 137
        return int(state["ExitCode"])
