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
    source: Recipe | str
    if settings.image:
        own = base_image(engine, settings.image, notify)
        name, source, findings = (
            settings.image,
            own.id,
            _emulation(engine, settings.image, own.machine, notify),
        )
    else:
        name, source, findings = _recipe(platform, settings, engine.machine)
    source = with_packages(source, settings.packages)
    new = isinstance(source, Recipe) and not engine.image(source.tag)
    made = image(engine, source, notify) if isinstance(source, Recipe) else own
    if new and (release := made.labels.get(BOOTSTRAPPED)):
        message = f"The toolchain's base image was bootstrapped from Debian {release}'s packages, not pulled."
        findings.append(Finding("bootstrapped-base", "note", message, stage="build"))
    if not settings.image:
        findings += _emulation(engine, name, made.machine, notify)

    found = proven_compilers(engine, made, name, platform, notify)
    cross = made.machine != platform.machine
    return Toolchain(name, made.id, found.cuda_home, found.cc, found.cxx, cross, tuple(findings))


def _recipe(platform: Platform, settings: config.Build, host: str) -> tuple[str, Recipe, list[Finding]]:
    release = platform.release
    offered = release.toolchains if release else ("portable",)
    name = settings.toolchain or (offered[0] if offered else None)
    if name not in offered:
        others = "".join(f'toolchain = "{other}", ' for other in offered)
        raise BuildError(
            "no-toolchain",
            f"crossprof has no {f'{name} ' if name else ''}toolchain for {platform}.",
            f"Under [build], set {others}an `image` of your own, or `prebuilt` to a folder built elsewhere.",
            stage="build",
        )
    if release and name == "jetpack":
        return name, jetpack_recipe(release, settings.base_image, host), []
    cuda, findings = portable_cuda(platform)
    return "portable", portable_recipe(platform, cuda, settings.base_image or DEBIAN, host), findings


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
