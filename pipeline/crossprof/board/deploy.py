"""Puts builds on a board, sending only the contents that it does not have yet."""

import hashlib
import io
import tarfile
import tempfile
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path, PurePosixPath
from shlex import quote
from typing import Self

from rich.filesize import decimal

from crossprof.board import workdir
from crossprof.board.hold import Hold
from crossprof.board.jobs import exports
from crossprof.events import Notify, Progress
from crossprof.findings import BoardError

HEADROOM_BYTES = 200_000_000  # for the profiler's reports
_PIECE_BYTES = 32 * 2**20  # a larger file goes in pieces, which survive a cut
_INCOMPLETE = 3


@dataclass(frozen=True)
class File:
    source: Path
    sha256: str
    size: int
    executable: bool

    @classmethod
    def at(cls, source: Path) -> Self:
        with source.open("rb") as stream:
            digest = hashlib.file_digest(stream, "sha256").hexdigest()
        stat = source.stat()
        return cls(source, digest, stat.st_size, bool(stat.st_mode & 0o100))


@dataclass(frozen=True)
class Layout:
    """One build's folder on the board. Its files are copies, so a program's writes never reach the cache."""

    folder: PurePosixPath
    files: Mapping[str, File]
    links: Mapping[str, str]
    cwd: str
    env: Mapping[str, str]

    @property
    def launcher(self) -> PurePosixPath:
        """A script that runs its arguments in the program's folder and environment. It stays, for people."""
        return self.folder.with_name(f"{self.folder.name}.sh")

    def resolve(self, command: Sequence[str]) -> list[str]:
        """A command's program is found in this folder whatever `cwd` is, or else on the board's PATH."""
        program, *arguments = command
        if "/" in program or program in self.files or program in self.links:
            program = str(self.folder / program)
        return [program, *arguments]

    def launch(self, argv: Sequence[str]) -> list[str]:
        return ["/bin/sh", str(self.launcher), *argv]


def deploy(hold: Hold, project: PurePosixPath, layouts: Sequence[Layout], notify: Notify) -> None:
    """Replace the project's folder on the board with these layouts."""
    files = {file.sha256: file for layout in layouts for file in layout.files.values()}
    script = "\n".join(_layout_script(hold.workdir, project, files.values(), layouts)).encode(
        errors="surrogateescape"
    )

    def attempt() -> None:
        done = hold.link.run("sh -s", stdin=script, timeout=1800)
        if done.status == _INCOMPLETE:
            free_kb, *lines = done.stdout.splitlines()
            missing = {files[digest]: int(have) for digest, have in map(str.split, lines)}
            _check_space(hold, int(free_kb) * 1024, _bytes_left(missing) + _copied_bytes(layouts))
            _upload(hold, missing, notify)
            done = hold.link.run("sh -s", stdin=script, timeout=1800)
        workdir.checked(done, hold.workdir)

    hold.persist(attempt)


def _copied_bytes(layouts: Sequence[Layout]) -> int:
    return HEADROOM_BYTES + sum(file.size for layout in layouts for file in layout.files.values())


def _bytes_left(missing: Mapping[File, int]) -> int:
    return sum(file.size - have for file, have in missing.items())


def _layout_script(
    root: PurePosixPath, project: PurePosixPath, files: Iterable[File], layouts: Sequence[Layout]
) -> Iterator[str]:
    """Lays the builds out or, if it cannot yet, prints the free space and the missing contents."""
    yield f"""
        set -e; cd {quote(str(root))}; mkdir -p blobs
        chmod -R u+w {quote(str(project))} 2>/dev/null || true; rm -rf {quote(str(project))}
        free=$(df -Pk . | awk 'NR == 2 {{ print $4 }}'); echo "$free"
        ready=$((free >= {_copied_bytes(layouts) // 1024}))
        need() {{ [ -f "blobs/$1" ] || {{ ready=0; echo "$1 $(received "$1")"; }}; }}
        received() {{ stat -c %s "blobs/$1.part" 2>/dev/null || echo 0; }}
        put() {{ cp --reflink=auto "blobs/$1" "$3"; chmod "$2" "$3"; }}"""
    yield from (f"need {file.sha256}" for file in files)
    yield f'[ "$ready" = 1 ] || exit {_INCOMPLETE}'
    for layout in layouts:
        folder, cwd = layout.folder, layout.folder / layout.cwd
        parents = {cwd, folder} | {(folder / path).parent for path in (*layout.files, *layout.links)}
        yield from (f"mkdir -p {quote(str(parent))}" for parent in sorted(parents))
        for path, file in layout.files.items():
            yield f"put {file.sha256} {755 if file.executable else 644} {quote(str(folder / path))}"
        for path, target in layout.links.items():
            yield f"ln -s -- {quote(target)} {quote(str(folder / path))}"
        launcher = f'{exports(layout.env)}cd {quote(str(cwd))} && unset OLDPWD && exec "$@"\n'
        yield f"(umask 077; printf %s {quote(launcher)} >{quote(str(layout.launcher))})"


def _check_space(hold: Hold, free: int, needed: int) -> None:
    if free < needed:
        raise BoardError(
            "disk-full",
            f"{hold.workdir} has {decimal(free)} free, and this needs {decimal(needed)}.",
            "Run `crossprof clean`, or set the board's `workdir` to a folder on a larger disk.",
            stage="deploy",
        )


def _upload(hold: Hold, missing: Mapping[File, int], notify: Notify) -> None:
    """Each piece is appended to NAME.part, which takes its name once its hash is right."""
    total, sent = _bytes_left(missing), 0
    message = f"sending {len(missing)} {'file' if len(missing) == 1 else 'files'}, {decimal(total)}"
    notify(Progress("deploy", message))
    script = f"""
        set -e; cd {quote(str(hold.workdir))}/blobs
        rm -rf incoming; mkdir incoming; tar -xzmf - -C incoming
        for piece in incoming/*; do
            name=${{piece#*/}}; name=${{name%.*}}
            cat "$piece" >>"$name.part"; rm "$piece"
            [ "${{piece##*.}}" = last ] || continue
            if echo "$name  $name.part" | sha256sum -c --status; then mv "$name.part" "$name"
            else rm "$name.part"; echo "$name"; fi
        done"""
    for batch in _batches(missing):
        with tempfile.TemporaryFile() as stream:
            with tarfile.open(fileobj=stream, mode="w:gz", compresslevel=1) as archive:
                for name, content in batch.items():
                    entry = tarfile.TarInfo(name)
                    entry.size = len(content)
                    archive.addfile(entry, io.BytesIO(content))
            stream.seek(0)
            done = workdir.checked(hold.link.run(script, stdin=stream, timeout=300), hold.workdir)
        if damaged := [str(file.source) for file in missing if file.sha256 in done.stdout]:
            message = f"{', '.join(damaged)} changed while it was being sent."
            raise BoardError("upload-damaged", message, "Run the command again.", stage="deploy")
        sent += sum(map(len, batch.values()))
        if total > _PIECE_BYTES:
            notify(Progress("deploy", message, done=sent, total=total))


def _batches(missing: Mapping[File, int]) -> Iterator[dict[str, bytes]]:
    """Many small files, or a piece of a large one, at a time."""
    batch: dict[str, bytes] = {}
    room = _PIECE_BYTES
    for file, have in missing.items():
        with file.source.open("rb") as stream:
            stream.seek(have)
            while len(piece := stream.read(room)) == room:
                yield {**batch, f"{file.sha256}.more": piece}
                batch, room = {}, _PIECE_BYTES
            batch[f"{file.sha256}.last"] = piece
            room -= len(piece)
    yield batch
