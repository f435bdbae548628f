"""A board's headers and libraries, in a volume, since a Mac's disk confuses names that differ in case."""

import io
import os
import posixpath
import tarfile
from collections.abc import Callable, Collection, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import IO, Any

from pydantic import TypeAdapter
from rich.filesize import decimal

from crossprof import cache
from crossprof.board.link import Link
from crossprof.board.probe import Facts
from crossprof.build import inventory, streams
from crossprof.build.images import toolchain_image
from crossprof.build.inventory import Inventory
from crossprof.config import Project
from crossprof.engine import Container, Engine
from crossprof.events import Notify, Progress
from crossprof.findings import BoardError, BuildError, Finding
from crossprof.platforms import Platform

MOUNT = "/sysroot"

_LABEL = "crossprof.sysroot"
_QUIET_SECONDS = 300

# Whatever is here already, from an interrupted copy or from the board's last state, need not come again.
_SURVEY = """
[ ! -e /previous/.complete ] || [ -n "$(ls -A)" ] || cp -a /previous/. .
rm -f .complete
find . -type l -delete
find . -type f -printf '%s %Ts /%P\\0'
"""


@dataclass(frozen=True)
class Sysroot:
    volume: str  # named by its contents, so boards with the same files share it
    platform: Platform
    findings: tuple[Finding, ...] = ()


def sysroot(
    project: Project, board: str, link: Link | None, facts: Facts | None, notify: Notify
) -> Sysroot | None:
    """None where none applies. Without a link, the board's last copy, if there is one."""
    settings = project.config.build
    if settings.sysroot is False or settings.prebuilt or settings.toolchain == "host":
        return None
    if facts and not facts.platform.release:
        return None
    paths = () if settings.sysroot is True else settings.sysroot
    engine = Engine.connect()
    place = cache.entry("boards", str(project.folder), project.config.board(board).host, paths)
    last = cache.read(place)
    usable = last and _complete(engine, last["volume"])

    if link is None or facts is None:
        if not usable:
            return None
        return Sysroot(
            last["volume"], TypeAdapter(Platform).validate_python(last["platform"]), _told(last, board)
        )

    # The board's state says nothing about the user's own folders.
    added = inventory.added(link, paths)
    state = cache.digest(facts.machine_id, facts.state, added.digest(), inventory.SCRIPT)
    if not (usable and last["state"] == state):
        wanted = inventory.system(link, facts.platform) | added
        volume = f"crossprof-sysroot-{wanted.digest()}"
        previous = last["volume"] if usable and last["volume"] != volume else None
        waiting = Progress("build", "Waiting for another copy of the same board's files", board)
        with cache.locked(_receipt(engine, volume), lambda: notify(waiting)):
            if not _complete(engine, volume):
                image = toolchain_image(engine, facts.platform, settings, notify).image
                _start(engine, volume, project)
                mounts = {volume: MOUNT} | ({previous: "/previous:ro"} if previous else {})
                with engine.container(image, volumes=mounts) as container:
                    _fill(container, link, wanted, board, notify)
                cache.write(_receipt(engine, volume), True)
        lacking = wanted.lacking(facts.platform)
        last = {"state": state, "volume": volume, "platform": asdict(facts.platform), "lacking": lacking}
        cache.write(place, last)
        if previous and all(
            (cache.read(other) or {}).get("volume") != previous for other in place.parent.glob("*.json")
        ):
            engine.remove_volume(previous)
    return Sysroot(last["volume"], facts.platform, _told(last, board))


def _told(record: Mapping[str, Sequence[str]], board: str) -> tuple[Finding, ...]:
    if not record["lacking"]:
        return ()
    packages = " ".join(record["lacking"])
    return (
        Finding(
            "no-development-files",
            "note",
            f"The board lacks development packages ({packages}), so the build used the toolchain's own "
            "standard headers. The result is still verified against the board's libraries.",
            f"To build exactly as the board would, run `sudo apt install {packages}` on it.",
            "build",
            board,
        ),
    )


def _receipt(engine: Engine, volume: str) -> Path:
    return cache.entry("sysroots", engine.endpoint, volume)


def _complete(engine: Engine, volume: str) -> bool:
    return _receipt(engine, volume).exists() and _LABEL in engine.volumes().get(volume, {})


def _start(engine: Engine, volume: str, project: Project) -> None:
    _receipt(engine, volume).unlink(missing_ok=True)
    if _LABEL not in engine.volumes().get(volume, {}):
        engine.remove_volume(volume)  # Docker makes an empty one for a build that asks for one just removed
        engine.volume(volume, {_LABEL: "", "crossprof.project": str(project.folder)})


def _fill(container: Container, link: Link, wanted: Inventory, board: str, notify: Notify) -> None:
    survey = io.BytesIO()
    _run(container, _SURVEY, stdout=survey)
    present = dict(map(inventory.file_record, streams.split(survey.getvalue())))
    stale = [f".{path}" for path, stamp in present.items() if wanted.files.get(path) != stamp]
    _run(
        container,
        "xargs -0r rm -- && find . -mindepth 1 -type d -empty -delete",
        stdin=io.BytesIO(streams.joined(stale)),
    )

    missing = [path for path, stamp in wanted.files.items() if present.get(path) != stamp]
    total = sum(wanted.files[path].size for path in missing)
    if missing:
        notify(Progress("build", f"Copying {decimal(total)} of headers and libraries from the board", board))

        def progress(done: int) -> None:
            notify(Progress("build", "Copying the board's files", board, done, total))

        # The count includes tar's headers, so it reaches the total before the end.
        _copy(container, link, missing, lambda done: progress(min(done, total - 1)))
        progress(total)
    _run(container, "tar --extract", stdin=_finishing_touches(wanted))


class _Counted(io.BufferedWriter):
    def __init__(self, descriptor: int, on_count: Callable[[int], None]) -> None:
        super().__init__(io.FileIO(descriptor, "w"))
        self._on_count = on_count
        self._count = 0

    def write(self, data: Any, /) -> int:
        written = super().write(data)
        self._count += written
        self._on_count(self._count)
        return written


def _copy(container: Container, link: Link, paths: Collection[str], progress: Callable[[int], None]) -> None:
    """From the board's tar straight into the container's, with nothing kept on this machine's disk."""
    source, sink = os.pipe()

    def extract() -> None:
        with open(source, "rb") as stream:  # noqa: PTH123 (a descriptor)
            _run(
                container, "tar --extract --no-same-owner --ignore-zeros --warning=no-timestamp", stdin=stream
            )

    with ThreadPoolExecutor(1) as pool:
        extracted = pool.submit(extract)
        try:
            with _Counted(sink, progress) as stream:
                sent = link.run(
                    "tar --create --directory / --hard-dereference --no-recursion --null --files-from -",
                    stdin=streams.joined(f".{path}" for path in paths),
                    stdout=stream,
                    timeout=_QUIET_SECONDS,
                )
        except BrokenPipeError:
            extracted.result()  # says why the container stopped reading
            raise
        if sent.status:
            raise BoardError(
                "sysroot-failed",
                f"The board could not send its headers and libraries:\n  {sent.stderr.strip()[-500:]}",
                "If packages were being installed on it, run again. The copy goes on from where it stopped.",
                stage="build",
            )
        extracted.result()


def _finishing_touches(wanted: Inventory) -> IO[bytes]:
    """The links, made relative so that none leads out of the copy, and last the mark that it is whole."""
    packed = io.BytesIO()
    with tarfile.open(fileobj=packed, mode="w", format=tarfile.GNU_FORMAT) as archive:
        for path, target in wanted.links.items():
            member, folder = tarfile.TarInfo(f".{path}"), posixpath.dirname(path)
            member.type, member.linkname = (
                tarfile.SYMTYPE,
                posixpath.relpath(posixpath.join(folder, target), folder),
            )
            archive.addfile(member)
        streams.add_file(archive, ".library-folders", os.fsencode("\n".join(wanted.folders)))
        streams.add_file(archive, ".complete", b"")
    packed.seek(0)
    return packed


def _run(
    container: Container, script: str, *, stdin: IO[bytes] | None = None, stdout: IO[bytes] | None = None
) -> None:
    said: list[str] = []
    if container.run(["sh", "-ec", script], cwd=MOUNT, stdin=stdin, stdout=stdout, on_line=said.append):
        raise BuildError(
            "sysroot-failed",
            "Docker could not keep the copy of the board's files:"
            + "".join(f"\n  {line}" for line in said[:5]),
            "Check its free space with `docker system df`. The copy goes on from where it stopped.",
            stage="build",
        )
