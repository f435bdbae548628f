"""Chooses a platform's toolchain image, builds it on first use, and has it prove itself."""

import re
from collections.abc import Sequence
from dataclasses import dataclass
from typing import TypeVar

from crossprof import config
from crossprof.build.base import BOOTSTRAPPED, DEBIAN, base_image
from crossprof.build.jetpack import jetpack_recipe
from crossprof.build.portable import portable_cuda, portable_recipe
from crossprof.build.proof import proven_compilers
from crossprof.build.recipes import Recipe, image, shipped
from crossprof.engine import Engine
from crossprof.events import Notify, Progress
from crossprof.findings import BuildError, Finding, UsageError
from crossprof.platforms import Platform

Base = TypeVar("Base", bound=Recipe | str)

_IMAGE = re.compile(
    r"([\w-][\w.:-]*/)?[a-z0-9][a-z0-9_.-]*(/[a-z0-9][a-z0-9_.-]*)*(:[\w.-]+)?(@\w+:\w+)?", re.ASCII
)
_PACKAGE = re.compile(r"[a-z0-9][a-z0-9+.-]+(?::(?P<architecture>[a-z0-9]+))?(?:=[0-9][\w.+~:-]*)?", re.ASCII)


@dataclass(frozen=True)
class Toolchain:
    name: str  # portable, jetpack, or the name of the user's image
    image: str
    cuda_home: str
    cc: str
    cxx: str
    cross: bool
    findings: tuple[Finding, ...] = ()


def toolchain_image(engine: Engine, platform: Platform, settings: config.Build, notify: Notify) -> Toolchain:
    """An image that has compiled a kernel for this platform. Once it exists, this starts no container."""
    name, findings = (settings.image, []) if settings.image else choice(platform, settings)
    named = settings.image or settings.base_image
    if named and not _IMAGE.fullmatch(named):
        fix = 'Write it as `docker images` does, as in "my-tools:1.2" or "registry.example/team/tools".'
        raise UsageError(
            "bad-configuration", f"{named!r} is not the name of an image.", fix, stage="configure"
        )
    base = named or (
        f"ubuntu:{platform.release.ubuntu}" if platform.release and name == "jetpack" else DEBIAN
    )
    stock = base_image(engine, base, notify)
    findings += _emulation(engine, base, stock.machine, notify)

    if named:  # It counts by its contents, so that a change rebuilds ours. A newer Debian does not.
        base = stock.id
    source = base if settings.image else _recipe(name, platform, base, stock.machine)
    source = with_packages(source, settings.packages)
    new = source.tag if isinstance(source, Recipe) and not engine.image(source.tag) else None
    made = image(engine, source, notify) if isinstance(source, Recipe) else stock
    if new and (release := made.labels.get(BOOTSTRAPPED)):
        message = f"The toolchain's base image was bootstrapped from Debian {release}'s packages, not pulled."
        findings.append(Finding("bootstrapped-base", "note", message, stage="build"))

    try:
        found = proven_compilers(engine, made, name, platform, notify)
    except BuildError:
        if new:
            engine.remove_image(new)
        raise
    cross = made.machine != platform.machine
    return Toolchain(name, made.id, found.cuda_home, found.cc, found.cxx, cross, tuple(findings))


def choice(platform: Platform, settings: config.Build) -> tuple[str, list[Finding]]:
    """Which of our recipes builds for this platform. It needs no engine."""
    offered = platform.release.toolchains if platform.release else ("portable",)
    name = settings.toolchain or (offered[0] if offered else "")
    if name not in offered:
        others = "".join(f'toolchain = "{other}", ' for other in offered)
        raise BuildError(
            "no-toolchain",
            f"crossprof has no {f'{name} ' if name else ''}toolchain for {platform}.",
            f"Under [build], set {others}an `image` of your own, or `prebuilt` to a folder built elsewhere.",
            stage="build",
        )
    return name, portable_cuda(platform)[1] if name == "portable" else []


def _recipe(name: str, platform: Platform, base: str, host: str) -> Recipe:
    if platform.release and name == "jetpack":
        return jetpack_recipe(platform.release, base, host)
    return portable_recipe(platform, base, host)


def with_packages(base: Base, packages: Sequence[str]) -> Base | Recipe:
    """An image with more of apt's packages. Their names reach a shell, so nothing else may pass."""
    architectures = set()
    for package in packages:
        if not (match := _PACKAGE.fullmatch(package)):
            raise UsageError(
                "bad-configuration",
                f"build.packages: {package!r} is not the name of an apt package.",
                'List each by itself, as in ["flex", "libeigen3-dev=3.4.0-4", "libpng-dev:arm64"].',
                stage="configure",
            )
        architectures.add(match["architecture"] or "")
    args = {"PACKAGES": " ".join(sorted(set(packages))), "ARCHITECTURES": " ".join(sorted(architectures))}
    return Recipe("packages", shipped("tools/packages.Dockerfile"), base, args) if packages else base


def _emulation(engine: Engine, name: str, machine: str, notify: Notify) -> list[Finding]:
    if machine == engine.machine:
        return []
    message = (
        f"The image {name} is for {machine} and Docker runs on {engine.machine}, so this build is emulated: "
        "it will be many times slower, and compilers sometimes crash under emulation."
    )
    notify(Progress("build", message))
    return [Finding("emulated-build", "warning", message, f"Use an image for {engine.machine}.", "build")]
