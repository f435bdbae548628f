"""These functions copy a board's files into a container, with nothing kept on this machine's disk."""

import io
import os
import tarfile
import time
import zlib
from collections.abc import Callable, Mapping
from concurrent.futures import ThreadPoolExecutor
from typing import IO, Any

from rich.filesize import decimal

from crossprof.board.link.protocol import Link
from crossprof.build import streams
from crossprof.build.sysroot.inventory import Stamp
from crossprof.docker_engine import Container
from crossprof.model.events import Notify, Progress
from crossprof.model.findings import BoardError, BuildError

# A link slower than this gains from gzip. The figure is an estimate of gzip -1 on a Jetson's core.
SLOW_BYTES_PER_S = 20 * 10**6
_SAMPLE_BYTES = 4 * 10**6
_QUIET_SECONDS = 300
_SEND = "tar --create --directory / --hard-dereference --no-recursion --null --files-from -"
# What the container has stays, so that a tool from `packages` wins over the board's.
_EXTRACT = "tar --extract --no-same-owner --skip-old-files --ignore-zeros --warning=no-timestamp"


class _Pipe(io.BufferedWriter):
    """This pipe leads to the container's tar. It unpacks gzip if asked to, and reports the bytes so far."""

    def __init__(self, descriptor: int, gzip: bool, on_count: Callable[[int], object]) -> None:
        super().__init__(io.FileIO(descriptor, "w"))
        self._unpack = zlib.decompressobj(wbits=31).decompress if gzip else bytes
        self._on_count = on_count
        self._count = 0

    def write(self, data: Any, /) -> int:
        self._count += super().write(self._unpack(data))
        self._on_count(self._count)
        return len(data)


def copy(
    link: Link, files: Mapping[str, Stamp], container: Container, folder: str, what: str, notify: Notify
) -> None:
    """Pipe the board's tar into the container's. `what` names the files for the user."""
    total = sum(stamp.size for stamp in files.values())
    notify(Progress("build", f"Copying {decimal(total)} of {what} from the board"))
    gzip = total > 10 * _SAMPLE_BYTES and _is_slow(link)
    source, sink = os.pipe()

    def progress(done: int) -> None:
        notify(Progress("build", "Copying the board's files", done=done, total=total))

    def extract() -> None:
        with open(source, "rb") as stream:  # noqa: PTH123 (a descriptor)
            run(container, folder, _EXTRACT, stdin=stream)

    with ThreadPoolExecutor(1) as pool:
        extracted = pool.submit(extract)
        try:
            # The count includes tar's headers, so it reaches the total before the end.
            with _Pipe(sink, gzip, lambda done: progress(min(done, total - 1))) as pipe:
                sent = link.run(
                    f"{_SEND} --use-compress-program 'gzip -1'" if gzip else _SEND,
                    stdin=streams.joined(f".{path}" for path in files),
                    stdout=pipe,
                    timeout=_QUIET_SECONDS,
                )
        except BrokenPipeError:
            extracted.result()  # This raises the reason why the container stopped reading.
            raise
        if sent.status:
            raise BoardError(
                "sysroot-failed",
                f"The board could not send its {what}:\n  {sent.stderr.strip()[-500:]}",
                "If packages were being installed on it, run again.",
                stage="build",
            )
        extracted.result()
    progress(total)


def _is_slow(link: Link) -> bool:
    """Time a sample that SSH's own compression cannot shrink."""
    start = time.monotonic()
    link.run(f"head -c {_SAMPLE_BYTES} /dev/urandom", stdout=io.BytesIO())
    return _SAMPLE_BYTES / (time.monotonic() - start) < SLOW_BYTES_PER_S


def add(container: Container, folder: str, links: Mapping[str, str], files: Mapping[str, bytes]) -> None:
    """Make these links, by their absolute paths on the board, and then these small files."""
    packed = io.BytesIO()
    with tarfile.open(fileobj=packed, mode="w", format=tarfile.GNU_FORMAT) as archive:
        for path, target in links.items():
            member = tarfile.TarInfo(f".{path}")
            member.type, member.linkname = tarfile.SYMTYPE, target
            archive.addfile(member)
        for name, content in files.items():
            streams.add_file(archive, name, content)
    packed.seek(0)
    run(container, folder, _EXTRACT, stdin=packed)


def run(
    container: Container,
    folder: str,
    script: str,
    *,
    stdin: IO[bytes] | None = None,
    stdout: IO[bytes] | None = None,
) -> None:
    """Run a shell script in a folder of the container, and raise a BuildError if it fails."""
    lines: list[str] = []
    if container.run(["sh", "-ec", script], cwd=folder, stdin=stdin, stdout=stdout, on_line=lines.append):
        raise BuildError(
            "sysroot-failed",
            "Docker could not keep the copy of the board's files:"
            + "".join(f"\n  {line}" for line in lines[:5]),
            "Check its free space with `docker system df`, and run again.",
            stage="build",
        )
