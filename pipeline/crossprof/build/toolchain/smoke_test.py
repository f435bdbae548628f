"""The smoke test compiles and verifies one kernel, so that no project is blamed for a broken toolchain."""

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

_SECONDS = 900  # A few are enough, unless the image is emulated.


@dataclass(frozen=True)
class Compilers:
    cuda_home: str
    cc: str
    cxx: str


def tested_compilers(
    engine: Engine, image: Image, name: str, platform: Platform, notify: Notify, allow: Collection[str] = ()
) -> Compilers:
    """Return the image's compilers once they pass the test. A pass is cached for each image and platform."""
    subject = (image.id, platform.machine, platform.sm, platform.driver_cuda, platform.target_dir)
    ubuntu = platform.release.ubuntu if platform.release else None
    entry = cache.entry("smoke-tests", subject, ubuntu, sorted(allow))
    with cache.locked(entry):
        if known := cache.read(entry):
            return Compilers(**known)
        notify(Progress("build", f"Testing the {name} toolchain with one kernel for {platform}"))
        compilers = _run_test(engine, image, name, platform, allow)
        cache.write(entry, asdict(compilers))
    return compilers


def _run_test(
    engine: Engine, image: Image, name: str, platform: Platform, allow: Collection[str]
) -> Compilers:
    compilers = _find_compilers(engine, image, name, platform)
    nvcc = [f"{compilers.cuda_home}/bin/nvcc", "-ccbin", compilers.cxx, f"-arch=sm_{platform.sm}"]
    if image.machine != platform.machine:
        nvcc += ["-target-dir", platform.target_dir]
    script = 'cd "$(mktemp -d)" && cat >proof.cu && "$@" proof.cu -o proof >&2 && cat proof'
    command = ["sh", "-c", script, "sh", *nvcc]
    source = io.BytesIO(container_file("tools/smoke-test.cu").encode())
    lines: list[str] = []
    with tempfile.NamedTemporaryFile() as program:
        if engine.run(
            image.id, command, stdin=source, stdout=program, on_line=lines.append, timeout=_SECONDS
        ):
            raise _failure(name, platform, lines)
        program.flush()
        verification = verify([Path(program.name)], platform, allow=allow)
    if not verification.ok:
        errors = [replace(each, path=None) for each in verification.findings if each.severity == "error"]
        message = f"The {name} toolchain makes programs that will not run on {platform}."
        raise BuildError("wrong-toolchain", message, _repair_fix(), stage="build", related=errors)
    return compilers


def _unable_to_start(engine: Engine, image: Image, name: str, detail: str = "") -> BuildError:
    if image.machine == engine.machine:
        message = f"The image {name} does not start. It needs /bin/sh and cat.{detail}"
        return BuildError("incomplete-image", message, _repair_fix(), stage="build")
    return BuildError(
        "no-emulation",
        f"The image {name} is for {image.machine}, which Docker on this {engine.machine} machine cannot run.",
        known_failures.finding("no-emulation").fix,
        stage="build",
    )


def _find_compilers(engine: Engine, image: Image, name: str, platform: Platform) -> Compilers:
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
            f"They must be on its PATH; CROSS_COMPILE in the image names another prefix for GCC. "
            f"{_repair_fix()}",
            stage="build",
        )
    return Compilers(str(PurePosixPath(nvcc).parents[1]), cc, cxx)


def _failure(name: str, platform: Platform, lines: list[str]) -> BuildError:
    text = "".join(f"\n  {line}" for line in lines[-10:])
    cause = known_failures.causes(text, known_failures.Context("smoke-test"))[0]
    message = f"The {name} toolchain cannot compile for {platform}. {cause.message}{text}"
    return BuildError(cause.code, message, cause.fix, stage="build")


def _repair_fix() -> str | None:
    return known_failures.finding("wrong-toolchain").fix
