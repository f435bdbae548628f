"""These recipes make the layers that toolchain images share: build tools, the emulator and GCC."""

import tomllib
from collections.abc import Sequence
from functools import cache
from typing import Any

from crossprof.build.toolchain.downloads import Wheel
from crossprof.build.toolchain.recipes import PackageFiles, Recipe, container_file
from crossprof.resources import CONFIGS


@cache
def pins() -> dict[str, Any]:
    """Return the table of pinned versions, configs/toolchains.toml."""
    return tomllib.loads((CONFIGS / "toolchains.toml").read_text(encoding="utf-8"))


def tools_recipe(machine: str, base: str, host: str) -> Recipe:
    """Install the build tools, and an emulator if `host` cannot run programs for `machine`."""
    cmake = Wheel(pins()["cmake"], host)
    package_files = [PackageFiles(cmake, f"cmake/data/{folder}", "cmake") for folder in ("bin", "share")]
    tools = Recipe("tools", container_file("tools/Dockerfile"), base, package_files=package_files)
    if (host, machine) != ("x86_64", "aarch64"):
        return tools
    return Recipe("emulator", container_file("tools/emulator.Dockerfile"), tools)


def gcc_recipe(machine: str, major: str, base: str, host: str) -> Recipe:
    """Add GCC for `machine` to the build tools: that major version, or else the base's default."""
    args = {"GCC": major, "TRIPLET": f"{machine}-linux-gnu"}
    return Recipe("gcc", container_file("tools/gcc.Dockerfile"), tools_recipe(machine, base, host), args)


def python_tools_recipe(base: Recipe, names: Sequence[str]) -> Recipe:
    """Add Meson, colcon or both to an image. Only the projects that use them wait for this layer."""
    rows = [pins()["python-tools"][name] for name in names]
    return Recipe(
        "-".join(names),
        container_file("tools/python-tools.Dockerfile"),
        base,
        args={"PACKAGES": " ".join(package for row in rows for package in row["apt"])},
        files={f"bin/{name}": container_file(f"tools/{name}").encode() for name in names},
        package_files=[
            PackageFiles(Wheel(pin, "x86_64"), "*", "packages") for row in rows for pin in row["pip"]
        ],
    )
