"""The jetpack toolchain is the board's Ubuntu release, with NVIDIA's own packages for that JetPack."""

import os
from dataclasses import dataclass
from urllib.parse import urlsplit

from crossprof.build.toolchain.downloads import Wheel
from crossprof.build.toolchain.recipes import PackageFiles, Recipe, container_file
from crossprof.build.toolchain.tool_recipes import gcc_recipe, pins
from crossprof.model.platforms import Release, version

MIRROR_VARIABLE = "CROSSPROF_NVIDIA_MIRROR"


@dataclass(frozen=True)
class Repository:
    key: str
    sources: tuple[str, ...]  # as apt spells them, after "deb"
    packages: tuple[str, ...]


def _root(name: str) -> str:
    """Return the address of one of NVIDIA's repositories. A mirror replaces the host and keeps the path."""
    address: str = pins()["jetpack"][name]
    mirror = os.environ.get(MIRROR_VARIABLE)
    return mirror.rstrip("/") + urlsplit(address).path if mirror else address


def repository(release: Release, host: str) -> Repository:
    """Return where NVIDIA keeps a release's compiler: the board's own on Arm, a cross compiler on x86-64."""
    cuda = release.cuda.replace(".", "-")
    jetson, nvcc = _root("jetson"), f"cuda-nvcc-{cuda}"
    key = f"{jetson}/jetson-ota-public.asc"
    if host == "aarch64":
        return Repository(key, (f"{jetson}/common {release.suite} main",), (nvcc, f"cuda-cudart-dev-{cuda}"))
    if release.target_dir == "sbsa-linux":
        ubuntu = f"{_root('cuda')}/ubuntu{release.ubuntu.replace('.', '')}"
        sources = (f"{ubuntu}/x86_64/ /", f"{ubuntu}/cross-linux-sbsa/ /")
        return Repository(f"{ubuntu}/x86_64/3bf863cc.pub", sources, (nvcc, f"cuda-cross-sbsa-{cuda}"))
    cross = f"cuda-cross-aarch64-{cuda}"
    if version(release.jetpack) < (4, 6):
        source = f"{jetson}/x86_64 {release.codename} {release.suite}"
        return Repository(key, (source,), (f"cuda-toolkit-{cuda}", cross))
    return Repository(key, (f"{jetson}/x86_64/{release.codename} {release.suite} main",), (nvcc, cross))


def jetpack_recipe(release: Release, base: str, host: str) -> Recipe:
    found = repository(release, host)
    sources = "".join(f"deb [signed-by=/usr/share/keyrings/nvidia.asc] {line}\n" for line in found.sources)
    return Recipe(
        f"jetpack-{release.suite}",
        container_file("jetpack/Dockerfile"),
        gcc_recipe("aarch64", "", base, host),
        args={
            "CUDA": release.cuda,
            "KEY": found.key,
            "PACKAGES": " ".join(found.packages),
            "TARGET_DIR": release.target_dir,
        },
        files={"nvidia.list": sources.encode()},
        package_files=[
            PackageFiles(Wheel(pins()["jetpack"]["nvtx"], "x86_64"), "nvidia/*/include/nvtx3", "nvtx")
        ],
    )
