"""Guards standard output and standard error against a closed pipe, a full disk and a closed terminal."""

import errno
import os
import sys
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from typing import Any, TextIO


class GuardedStream:
    """This text stream keeps its first error instead of raising it, and discards all that follows.

    Rich, Click and Python's own shutdown would each turn a failed write into an exit status of their own.
    """

    def __init__(self, stream: TextIO | None) -> None:
        """Wrap a stream. Python gives None for one that was closed when it started."""
        self._closed_at_start = stream is None
        self._stream = stream or open(os.devnull, "w", encoding="utf-8")  # noqa: PTH123, SIM115
        self._error: OSError | None = None

    def __getattr__(self, name: str) -> Any:
        return getattr(self._stream, name)

    def take_error(self) -> OSError | None:
        """Return why output was lost, once. A reader that closes its pipe, as `head` does, lost nothing."""
        error, self._error = self._error, None
        return None if isinstance(error, BrokenPipeError) else error

    def write(self, text: str) -> int:
        try:
            # Unbuffered Python ignores a short write, so a second write has to find that the disk is full.
            self._stream.write(text[:-1])
            self._stream.write(text[-1:])
            self._stream.flush()
        except OSError as error:
            self._give_up(error)
        if text and self._closed_at_start:
            self._error = OSError(errno.EBADF, os.strerror(errno.EBADF))
        return len(text)

    def flush(self) -> None:
        self.write("")

    def _give_up(self, error: OSError) -> None:
        """Point the stream at the null device, where what is left in its buffer can go at exit."""
        self._error = self._error or error
        with suppress(OSError), open(os.devnull, "wb") as null:  # noqa: PTH123
            os.dup2(null.fileno(), self._stream.fileno())


@contextmanager
def guarded_streams() -> Iterator[GuardedStream]:
    """Guard both streams, unless a caller already does, and yield standard output."""
    originals = sys.stdout, sys.stderr
    out, err = (each if isinstance(each, GuardedStream) else GuardedStream(each) for each in originals)
    sys.stdout, sys.stderr = out, err
    try:
        yield out
    finally:
        sys.stdout, sys.stderr = originals
