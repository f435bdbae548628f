"""These functions stream a large JSON file, plain or gzipped, so that it is never in memory as a whole."""

import gzip
import zlib
from codecs import BOM_UTF8
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import IO, Any, cast

import ijson

from crossprof.profilers.reading import Unreadable

MAX_JSON_BYTES = 1 << 30
MAX_EXPANSION = 200  # A trace shrinks 10 to 30 times under gzip.
MAX_ITEM_BYTES = 4 << 20
GZIP_MAGIC = b"\x1f\x8b"

_CHUNK = 1 << 16
_OPENING_BYTES = 1 << 18
_SHORTER = "Record fewer steps with the profiler's `schedule`, or leave out `with_stack`."


def opening(path: Path) -> bytes:
    """Return the start of a file's contents, by which its format can be told."""
    with _opened(path) as stream:
        return stream.read(_OPENING_BYTES)


def opening_value(path: Path, key: str) -> Any:
    """Return the value of a key near the start of the outermost object, or None."""
    with suppress(ijson.JSONError, UnicodeError):  # The opening ends in the middle of the document.
        return next(ijson.items(opening(path), key), None)
    return None


def items(path: Path, key: str) -> Iterator[Any]:
    """Yield the items of the array under a key. Fractions come as `Decimal`, which loses no digit."""
    _check_size(path)
    with _opened(path) as stream:
        source = _Metered(stream)
        try:
            for item in ijson.items(source, f"{key}.item", buf_size=_CHUNK):
                source.since_item = 0
                yield item
        except (ijson.JSONError, ValueError, ArithmeticError) as error:
            raise _damaged(error) from error


def _damaged(error: Exception) -> Unreadable:
    reason = error.args[0].decode(errors="replace") if isinstance(error.args[0], bytes) else str(error)
    cause = reason.partition("\n")[0].rstrip(".")
    fix = "Copy it again, or write it again: a program that is stopped early leaves half a file."
    return Unreadable(f"is JSON that is damaged or cut short ({cause})", fix)


class _Metered:
    """This stream refuses to go on for long without an item, since the parser holds each one whole."""

    def __init__(self, stream: IO[bytes]) -> None:
        self._stream = stream
        self.since_item = 0

    def read(self, size: int) -> bytes:
        self.since_item += size
        if self.since_item > MAX_ITEM_BYTES:
            cause = f"has over {MAX_ITEM_BYTES >> 20} MiB in one event, or outside its list of events"
            raise Unreadable(cause, "Give the trace as the profiler wrote it.", "file-too-large")
        return self._stream.read(size)


@contextmanager
def _opened(path: Path) -> Iterator[IO[bytes]]:
    with path.open("rb") as file:
        stream = cast(IO[bytes], gzip.open(file) if file.peek(2).startswith(GZIP_MAGIC) else file)  # noqa: SIM115
        try:
            if stream.read(len(BOM_UTF8)) != BOM_UTF8:
                stream.seek(0)
            yield stream
        except (gzip.BadGzipFile, EOFError, zlib.error) as error:
            raise Unreadable("is a gzip file that is damaged or cut short", "Copy it again.") from error


def _check_size(path: Path) -> None:
    """Refuse too much before parsing any. A gzip file's own record of its size wraps, so it is unpacked."""
    size = path.stat().st_size
    limit = min(MAX_JSON_BYTES, max(MAX_EXPANSION * size, MAX_ITEM_BYTES))
    with _opened(path) as stream:
        if size <= limit:
            stream.seek(limit)
            if not stream.read(1):
                return
    if limit < MAX_JSON_BYTES:
        cause = f"unpacks to over {MAX_EXPANSION} times its size, which is far more than a trace does"
        raise Unreadable(cause, "If you trust it, unpack it with gunzip.", "file-too-large")
    cause = f"holds over the {MAX_JSON_BYTES >> 30} GiB of JSON that a trace may have"
    raise Unreadable(cause, _SHORTER, "file-too-large")
