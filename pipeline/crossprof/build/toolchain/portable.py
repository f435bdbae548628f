"""The portable toolchain: Debian's GCC with NVIDIA's nvcc, from public package indexes alone."""

from crossprof.build.toolchain.downloads import Conda, Package, Wheel
from crossprof.build.toolchain.recipes import PackageFiles, Recipe, shipped
from crossprof.build.toolchain.tool_recipes import gcc_recipe, pins
from crossprof.model.findings import BuildError, Finding
from crossprof.model.platforms import Platform, version


def portable_cuda(platform: Platform) -> tuple[str, list[Finding]]:
    """The pinned CUDA version to build with: the platform's own, or else the nearest that will run there.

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
    takes = [
        *(take for folder in ("bin", "nvvm") for take in _takes(row["compiler"], host, folder, "cuda")),
        *_takes(row["headers"], "x86_64", "include", target),
        *_takes(row["headers"], "x86_64", "lib/cmake", f"{target}/lib"),
        *runtime_takes(cuda, platform.machine, f"{target}/lib"),
    ]
    return Recipe(
        f"portable-{cuda}",
        shipped("portable/Dockerfile"),
        gcc,
        args={"CUDA": cuda, "TARGET_DIR": platform.target_dir, "TRIPLET": platform.machine + "-linux-gnu"},
        files={"cuda/bin/nvcc.profile": shipped("portable/nvcc.profile").encode()},
        takes=takes,
    )


def runtime_takes(cuda: str, machine: str, into: str) -> list[PackageFiles]:
    runtime = pins()["portable"][cuda]["runtime"][machine]
    return [take for name in ("lib*", "stubs") for take in _takes(runtime, machine, f"lib/{name}", into)]


def _takes(listed: list[str], machine: str, pattern: str, into: str) -> list[PackageFiles]:
    """Wheels keep the toolkit's folders under nvidia/NAME, and conda its targets' under targets/NAME."""
    takes = []
    for pin in listed:
        package: Package
        if pin.startswith("conda:"):
            package, root = Conda(pin.removeprefix("conda:"), machine), "" if into == "cuda" else "targets/*/"
        else:
            package, root = Wheel(pin, machine), "nvidia/*/"
        takes.append(PackageFiles(package, root + pattern, into))
    return takes
