"""A toolchain image must compile one kernel that verifies, before any project is blamed for its faults."""

import io
import tempfile
from collections.abc import Collection
from dataclasses import asdict, dataclass, replace
from pathlib import Path, PurePosixPath

from crossprof import cache, known_failures
from crossprof.build.toolchain.recipes import container_file
from crossprof.docker_engine import Engine, Image
from crossprof.model.events import Notify, Progress
from crossprof.model.findings import BuildError
from crossprof.model.platforms import Platform
from crossprof.verify import verify

_SECONDS = 900  # a few are enough, unless the image is emulated


@dataclass(frozen=True)
class Compilers:
    cuda_home: str
    cc: str
    cxx: str


def tested_compilers(
    engine: Engine, image: Image, name: str, platform: Platform, notify: Notify, allow: Collection[str] = ()
) -> Compilers:
    """Where the image's compilers are. A proof is remembered for each image and platform."""
    subject = (image.id, platform.machine, platform.sm, platform.driver_cuda, platform.target_dir)
    ubuntu = platform.release and platform.release.ubuntu
    record = cache.entry("smoke-tests", subject, ubuntu, sorted(allow))
    with cache.locked(record):
        if known := cache.read(record):
            return Compilers(**known)
        notify(Progress("build", f"Testing the {name} toolchain with one kernel for {platform}"))
        compilers = _prove(engine, image, name, platform, allow)
        cache.write(record, asdict(compilers))
    return compilers


def _prove(engine: Engine, image: Image, name: str, platform: Platform, allow: Collection[str]) -> Compilers:
    compilers = _find(engine, image, name, platform)
    nvcc = [f"{compilers.cuda_home}/bin/nvcc", "-ccbin", compilers.cxx, f"-arch=sm_{platform.sm}"]
    if image.machine != platform.machine:
        nvcc += ["-target-dir", platform.target_dir]
    script = 'cd "$(mktemp -d)" && cat >proof.cu && "$@" proof.cu -o proof >&2 && cat proof'
    command = ["sh", "-c", script, "sh", *nvcc]
    source, said = io.BytesIO(container_file("tools/proof.cu").encode()), list[str]()
    with tempfile.NamedTemporaryFile() as program:
        if engine.run(image.id, command, stdin=source, stdout=program, on_line=said.append, timeout=_SECONDS):
            raise _failure(name, platform, said)
        program.flush()
        verdict = verify([Path(program.name)], platform, allow=allow)
    if not verdict.ok:
        errors = [replace(finding, path=None) for finding in verdict.findings if finding.severity == "error"]
        message = f"The {name} toolchain makes programs that will not run on {platform}."
        raise BuildError("wrong-toolchain", message, _repair(), stage="build", related=errors)
    return compilers


def _unable_to_start(engine: Engine, image: Image, name: str, detail: str = "") -> BuildError:
    if image.machine == engine.machine:
        message = f"The image {name} does not start. It needs /bin/sh and cat.{detail}"
        return BuildError("incomplete-image", message, _repair(), stage="build")
    return BuildError(
        "no-emulation",
        f"The image {name} is for {image.machine}, which Docker on this {engine.machine} machine cannot run.",
        known_failures.finding("no-emulation").fix,
        stage="build",
    )


def _find(engine: Engine, image: Image, name: str, platform: Platform) -> Compilers:
    output = io.BytesIO()
    command = ["sh", "-c", container_file("tools/find-compilers.sh"), "sh", platform.machine]
    try:  # A container whose shell cannot run is gone either before this command or during it.
        status = engine.run(image.id, command, stdout=output, timeout=_SECONDS)
    except BuildError as error:
        if error.finding.code != "engine-failed":
            raise
        raise _unable_to_start(engine, image, name, f"\n  {error}") from error
    if status:
        raise _unable_to_start(engine, image, name)
    nvcc, cc, cxx = output.getvalue().decode(errors="replace").splitlines()
    wanted = {"nvcc": nvcc, f"{platform.machine}-linux-gnu-gcc": cc, f"{platform.machine}-linux-gnu-g++": cxx}
    if missing := [tool for tool, path in wanted.items() if not path]:
        raise BuildError(
            "incomplete-image",
            f"The image {name} has no {' and no '.join(missing)}, so it cannot build for {platform}.",
            f"They must be on its PATH; CROSS_COMPILE in the image names another prefix for GCC. {_repair()}",
            stage="build",
        )
    return Compilers(str(PurePosixPath(nvcc).parents[1]), cc, cxx)


def _failure(name: str, platform: Platform, said: list[str]) -> BuildError:
    text = "".join(f"\n  {line}" for line in said[-10:])
    cause = known_failures.causes(text, known_failures.Context("smoke-test"))[0]
    message = f"The {name} toolchain cannot compile for {platform}. {cause.message}{text}"
    return BuildError(cause.code, message, cause.fix, stage="build")


def _repair() -> str | None:
    return known_failures.finding("wrong-toolchain").fix
