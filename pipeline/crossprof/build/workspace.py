"""Where a variant is built: a copy of the sources and a build tree, which last from one build to the next."""

import os
import tarfile
import tempfile
from collections.abc import Callable, Collection, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import asdict, dataclass, field, replace
from pathlib import Path, PurePosixPath
from typing import IO

from crossprof import cache, config
from crossprof.build import host, streams
from crossprof.build.snapshot import Snapshot
from crossprof.build.spec import Spec, script
from crossprof.build.sysroot import MOUNT
from crossprof.engine import Engine, OnLine

# The same in every container, so that paths compiled into a program never make two variants differ.
_MOUNT = PurePosixPath("/crossprof")
ANSWERED = (0, 10)  # the statuses that come with a whole archive: built, and failed
_START_AFRESH = 75
_BINARIES = (b"\x7fELF", b"!<ar")


@dataclass(frozen=True)
class Contents:
    """What a workspace holds, as this machine last saw it. The workspace confirms it by the token."""

    spec: str = ""
    versions: Mapping[str, str] = field(default_factory=dict)
    units: Collection[str] = ()  # the sources that a compiler was given

    @property
    def token(self) -> str:
        return cache.digest(self.spec, self.versions) if self.spec else ""


@dataclass(frozen=True)
class Update:
    afresh: bool
    remove: list[str]  # relative to the workspace
    send: list[str]  # relative to the sources


def update(old: Contents, new: Contents, *, cmake: bool) -> Update:
    """The least that makes a workspace build what a new one would."""
    paths = sorted(old.versions.keys() | new.versions.keys())
    changed = [path for path in paths if old.versions.get(path) != new.versions.get(path)]
    same_files = old.versions.keys() == new.versions.keys()
    # A Makefile often leaves its headers and its own text out of its rules.
    if old.spec != new.spec or not (cmake or (same_files and set(changed) <= set(old.units))):
        return Update(True, [], sorted(new.versions))

    remove = [f"src/{path}" for path in changed if path not in new.versions]
    if any(map(is_cmake, changed)):
        remove += ["configured", "build/CMakeCache.txt"]  # the cache would keep an option's old default
    elif not same_files:
        remove += ["configured"]  # for file(GLOB)
    return Update(False, remove, [path for path in changed if path in new.versions])


def is_cmake(path: str) -> bool:
    return path.endswith(("CMakeLists.txt", ".cmake"))


class Workspace:
    """Refs share the working tree's, since they differ in few files. Other settings would rebuild all."""

    def __init__(
        self, engine: Engine | None, spec: Spec, snapshot: Snapshot, project: Path, variant: config.Variant
    ) -> None:
        self._project = project
        self._engine = engine
        self._spec = spec
        self._snapshot = snapshot
        self._place = cache.entry(
            "workspaces",
            str(project),
            str(spec.platform),
            spec.toolchain.name,
            variant.model_dump(include={"defines", "cmake", "flags"}),
        )
        self._contents = Contents(spec.digest(), snapshot.versions)
        self.path = _MOUNT if engine else PurePosixPath(self._place.with_suffix(""))

    @contextmanager
    def held(self, on_wait: Callable[[], object]) -> Iterator[None]:
        with cache.locked(self._place, on_wait):
            yield

    def build(self, answer: IO[bytes], on_line: OnLine) -> int:
        """Run the builder, whose tar archive goes to `answer`, and return its status."""
        status = self._attempt(Contents(**cache.read(self._place) or {}), answer, on_line)
        return self._attempt(Contents(), answer, on_line) if status == _START_AFRESH else status

    def remember(self, units: Collection[str]) -> None:
        cache.write(self._place, asdict(replace(self._contents, units=sorted(units))))

    def _attempt(self, old: Contents, answer: IO[bytes], on_line: OnLine) -> int:
        spec = self._spec
        step = update(old, self._contents, cmake=not spec.command)
        removals = streams.joined(step.remove)
        arguments = [self.path, "" if step.afresh else old.token, self._contents.token, len(removals)]
        command = ["bash", "-c", script("builder.sh"), "crossprof", *map(str, arguments)]
        with tempfile.TemporaryFile(dir=self._place.parent) as request:
            request.write(removals)
            self._pack(step, request)
            request.seek(0)
            self.remember(() if step.afresh else old.units)
            if self._engine is None:
                Path(self.path).mkdir(exist_ok=True)
                return host.run(command, spec.settings, request, answer, on_line)
            volume = f"crossprof-build-{self._place.stem}"
            self._engine.volume(volume, {"crossprof.project": str(self._project)})
            return self._engine.run(
                spec.toolchain.image,
                command,
                volumes={volume: str(_MOUNT)}
                | ({spec.sysroot.volume: f"{MOUNT}:ro"} if spec.sysroot else {}),
                env=spec.settings.env,
                stdin=request,
                stdout=answer,
                on_line=on_line,
                network=True,
                timeout=spec.settings.timeout,
            )

    def _pack(self, step: Update, request: IO[bytes]) -> None:
        with tarfile.open(fileobj=request, mode="w|", format=tarfile.GNU_FORMAT) as archive:
            binaries = []
            for member, stream in self._snapshot.read(step.send):
                member.name = f"src/{member.name}"
                if member.size and stream.peek(4).startswith(_BINARIES):
                    binaries.append(member.name)
                archive.addfile(member, stream)
            if not step.afresh:
                return
            files = {path: os.fsencode(text) for path, text in self._spec.files(self.path).items()}
            files["binaries"] = streams.joined(binaries if self._spec.command else ())
            for path, content in files.items():
                streams.add_file(archive, path, content)
