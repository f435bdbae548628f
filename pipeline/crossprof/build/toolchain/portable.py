"""The portable toolchain is Debian's GCC with NVIDIA's nvcc, from public package indexes alone."""

from crossprof.build.toolchain.downloads import Conda, Package, Wheel
from crossprof.build.toolchain.recipes import PackageFiles, Recipe, container_file
from crossprof.build.toolchain.tool_recipes import gcc_recipe, pins
from crossprof.model.findings import BuildError, Finding
from crossprof.model.platforms import Platform, version


def portable_cuda(platform: Platform) -> tuple[str, list[Finding]]:
    """Choose the CUDA version to build with: the platform's own, or else the nearest that will run there.

    A driver runs code of any earlier version, and of a later minor version if that is compiled for its GPU.
    """
    wanted = version(platform.cuda)
    usable = [
        cuda
        for cuda, row in pins()["portable"].items()
        if row["sms"][0] <= platform.sm <= row["sms"][1]
        and version(cuda)[0] <= version(platform.driver_cuda)[0]
    ]
    if platform.cuda in usable:
        return platform.cuda, []
    if not usable:
        raise BuildError(
            "no-toolchain",
            f"The portable toolchain has CUDA {', '.join(pins()['portable'])}; none suits {platform}.",
            'Under [build], set toolchain = "host", an `image` of your own, or `prebuilt`.',
            stage="build",
        )
    family = [cuda for cuda in usable if version(cuda)[0] == wanted[0]] or usable
    chosen = next((cuda for cuda in reversed(family) if version(cuda) < wanted), family[0])
    message = f"The portable toolchain has no CUDA {platform.cuda} for sm_{platform.sm}, so it uses {chosen}."
    fix = 'For one exact compiler, set an `image` of your own or toolchain = "host" under [build].'
    return chosen, [Finding("other-cuda", "note", message, fix, "build")]


def portable_recipe(platform: Platform, base: str, host: str) -> Recipe:
    cuda, _ = portable_cuda(platform)
    row = pins()["portable"][cuda]
    gcc = gcc_recipe(platform.machine, str(row["gcc"]), base, host)
    target = f"cuda/targets/{platform.target_dir}"
    package_files = [
        *_package_files(row["compiler"], host, "bin", "cuda"),
        *_package_files(row["compiler"], host, "nvvm", "cuda"),
        *_package_files(row["headers"], "x86_64", "include", target),
        *_package_files(row["headers"], "x86_64", "lib/cmake", f"{target}/lib"),
        *runtime_files(cuda, platform.machine, f"{target}/lib"),
    ]
    return Recipe(
        f"portable-{cuda}",
        container_file("portable/Dockerfile"),
        gcc,
        args={"CUDA": cuda, "TARGET_DIR": platform.target_dir, "TRIPLET": platform.machine + "-linux-gnu"},
        files={"cuda/bin/nvcc.profile": container_file("portable/nvcc.profile").encode()},
        package_files=package_files,
    )


def runtime_files(cuda: str, machine: str, into: str) -> list[PackageFiles]:
    """Return the CUDA runtime's libraries and stubs for a machine."""
    runtime = pins()["portable"][cuda]["runtime"][machine]
    libraries = _package_files(runtime, machine, "lib/lib*", into)
    return libraries + _package_files(runtime, machine, "lib/stubs", into)


def _package_files(listed: list[str], machine: str, pattern: str, into: str) -> list[PackageFiles]:
    """Return the files that match a pattern in each listed package.

    Wheels keep the toolkit's folders under nvidia/NAME, and conda keeps a target's under targets/NAME.
    """
    package_files = []
    for pin in listed:
        package: Package
        if pin.startswith("conda:"):
            package = Conda(pin.removeprefix("conda:"), machine)
            root = "" if into == "cuda" else "targets/*/"
        else:
            package = Wheel(pin, machine)
            root = "nvidia/*/"
        package_files.append(PackageFiles(package, root + pattern, into))
    return package_files
