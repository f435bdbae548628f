"""These functions stream a large JSON file, plain or gzipped, so that it is never in memory as a whole."""

import gzip
import zlib
from codecs import BOM_UTF8
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from io import BufferedReader, BytesIO
from pathlib import Path
from typing import IO, Any, cast

import ijson

from crossprof.profilers.reading import Unreadable

MAX_JSON_BYTES = 1 << 30
MAX_EXPANSION = 200  # Real traces shrink about ten times under gzip.
MAX_ITEM_BYTES = 4 << 20
GZIP_MAGIC = b"\x1f\x8b"

_CHUNK = 1 << 13
_MAX_DEPTH = 1000
_AS_WRITTEN = "Give the trace as the profiler wrote it."
_OPENING_BYTES = 1 << 18
_SHORTER = "Record fewer steps with the profiler's `schedule`, or leave out `with_stack`."


def opening(path: Path) -> bytes:
    """Return the start of a file's contents, by which its format can be told."""
    with path.open("rb") as file, _contents(file) as stream:
        return stream.read(_OPENING_BYTES)


def opening_value(path: Path, key: str) -> Any:
    """Return the value of a key near the start of the outermost object, or None."""
    with suppress(ijson.JSONError, UnicodeError):  # The opening ends in the middle of the document.
        return next(_items(BytesIO(opening(path)), key), None)
    return None


def items(path: Path, key: str) -> Iterator[Any]:
    """Yield the items of the array under a key. Fractions come as `Decimal`, which loses no digit."""
    _check_size(path)
    with path.open("rb") as file, _contents(file) as stream:
        try:
            yield from _items(stream, f"{key}.item")
        except (ijson.JSONError, ValueError, ArithmeticError) as error:
            raise _damaged(error) from error


def _damaged(error: Exception) -> Unreadable:
    reason = error.args[0].decode(errors="replace") if isinstance(error.args[0], bytes) else str(error)
    cause = reason.partition("\n")[0].rstrip(".")
    fix = "Copy it again, or write it again: a program that is stopped early leaves half a file."
    return Unreadable(f"is JSON that is damaged or cut short ({cause})", fix)


def _items(stream: IO[bytes], prefix: str) -> Iterator[Any]:
    source = _Metered(stream)
    for item in ijson.items(source, prefix, buf_size=_CHUNK):
        source.size = source.depth = 0
        yield item


class _Metered:
    """This stream refuses an item that is too long or too deeply nested for the parser to hold."""

    def __init__(self, stream: IO[bytes]) -> None:
        self._stream = stream
        self.size = self.depth = 0  # since the last item

    def read(self, size: int) -> bytes:
        chunk = self._stream.read(size)
        self.size += len(chunk)
        self.depth += chunk.count(b"[") + chunk.count(b"{") - chunk.count(b"]") - chunk.count(b"}")
        if self.size > MAX_ITEM_BYTES:
            cause = f"has over {MAX_ITEM_BYTES >> 20} MiB in one event, or outside its list of events"
            raise Unreadable(cause, _AS_WRITTEN, "file-too-large")
        if self.depth > _MAX_DEPTH:  # The parser's memory grows with the square of the depth.
            raise Unreadable(f"is JSON that is nested over {_MAX_DEPTH} deep", _AS_WRITTEN)
        return chunk


@contextmanager
def _contents(file: BufferedReader) -> Iterator[IO[bytes]]:
    """Yield a file's contents, unpacked and without a byte order mark."""
    stream = cast(IO[bytes], gzip.GzipFile(fileobj=file) if file.peek(2).startswith(GZIP_MAGIC) else file)
    try:
        if stream.read(len(BOM_UTF8)) != BOM_UTF8:
            stream.seek(0)
        yield stream
    except (gzip.BadGzipFile, EOFError, zlib.error) as error:
        raise Unreadable("is a gzip file that is damaged or cut short", "Copy it again.") from error


def _check_size(path: Path) -> None:
    """Refuse too much before parsing any. A gzip file's own record of its size wraps, so it is unpacked."""
    size = path.stat().st_size
    with path.open("rb") as file, _contents(file) as stream:
        while stream is not file and size <= MAX_JSON_BYTES and stream.read(1 << 20):
            size = stream.tell()
            if size > max(MAX_EXPANSION * file.tell(), MAX_ITEM_BYTES):
                cause = f"unpacks to over {MAX_EXPANSION} times its size, which is far more than a trace does"
                raise Unreadable(cause, "If you trust it, unpack it with gunzip.", "file-too-large")
    if size > MAX_JSON_BYTES:
        cause = f"holds over the {MAX_JSON_BYTES >> 30} GiB of JSON that a trace may have"
        raise Unreadable(cause, _SHORTER, "file-too-large")
