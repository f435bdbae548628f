"""Wraps the two-way connection to a command in a container, which the engine makes of an HTTP request."""

import select
import socket
import ssl
import struct
import threading
from collections.abc import Callable, Iterator
from contextlib import suppress
from typing import Any, TypeVar

STDOUT = 1

_FRAME_HEADER = struct.Struct(">BxxxL")  # the channel, and the length of what follows
_POLL_SECONDS = 0.1

Result = TypeVar("Result")


class Stream:
    """A connection on which one thread may send while another reads. Neither has a time limit."""

    def __init__(self, attached: Any) -> None:
        self._response = attached._response
        self._socket: socket.socket = getattr(attached, "_sock", attached)
        self._socket.settimeout(None)
        # Output that arrives together with the HTTP header is in this buffer, and no longer in the socket.
        self._buffer = self._response.raw._fp.fp

    def frames(self) -> Iterator[tuple[int, bytes]]:
        """Yield each piece of output with its channel, until the command ends."""
        # The engine resets the connection when a command ends without reading all of its input. If it ends
        # without TLS's goodbye, OpenSSL answers with an alert, which breaks on our half-closed socket.
        with suppress(ConnectionResetError, BrokenPipeError):
            while len(header := self._read(_FRAME_HEADER.size)) == _FRAME_HEADER.size:
                channel, length = _FRAME_HEADER.unpack(header)
                yield channel, self._read(length)

    def send(self, data: bytes) -> None:
        self._socket.sendall(data)

    def shutdown(self, how: int) -> None:
        """SHUT_WR ends the command's input. SHUT_RDWR also ends `frames`."""
        self._socket.shutdown(how)

    def close(self) -> None:
        self._socket.close()
        self._response.close()

    def _read(self, size: int) -> bytes:
        """Read exactly this many bytes, unless the stream ends first."""
        return bytes(self._buffer.read(size))


class _TlsStream(Stream):
    """A stream over TLS.

    OpenSSL lets only one thread at a time use a connection, so neither thread may block while it does.
    """

    def __init__(self, attached: Any) -> None:
        super().__init__(attached)
        self._socket.setblocking(False)
        self._turn = threading.Lock()

    def send(self, data: bytes) -> None:
        rest = memoryview(data)
        while rest:
            rest = rest[self._when_ready(self._socket.send, rest) :]

    def shutdown(self, how: int) -> None:
        """Shut the TCP socket under the TLS one. SSLSocket's own method would stop decrypting the output."""
        socket.socket.shutdown(self._socket, how)

    def _read(self, size: int) -> bytes:
        data = b""
        while len(data) < size and (more := self._when_ready(self._buffer.read1, size - len(data))):
            data += more
        return data

    def _when_ready(self, call: Callable[[Any], Result], argument: object) -> Result:
        while True:
            try:
                with self._turn:
                    return call(argument)
            except ssl.SSLWantReadError:
                select.select([self._socket], [], [], _POLL_SECONDS)
            except ssl.SSLWantWriteError:
                select.select([], [self._socket], [], _POLL_SECONDS)


def stream_of(attached: Any) -> Stream:
    """Wrap what the SDK's `exec_start` and `attach_socket` return."""
    return _TlsStream(attached) if isinstance(attached, ssl.SSLSocket) else Stream(attached)
