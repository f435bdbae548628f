"""The layers that toolchain images share: build tools, the emulator and GCC."""

import tomllib
from collections.abc import Sequence
from functools import cache
from typing import Any

from crossprof.build.toolchain.downloads import Wheel
from crossprof.build.toolchain.recipes import PackageFiles, Recipe, container_file
from crossprof.resources import CONFIGS


@cache
def pins() -> dict[str, Any]:
    return tomllib.loads((CONFIGS / "toolchains.toml").read_text(encoding="utf-8"))


def tools_recipe(machine: str, base: str, host: str) -> Recipe:
    """CMake and the other build tools, with an emulator if `host` cannot run the programs of `machine`."""
    cmake = Wheel(pins()["cmake"], host)
    package_files = [PackageFiles(cmake, f"cmake/data/{folder}", "cmake") for folder in ("bin", "share")]
    tools = Recipe("tools", container_file("tools/Dockerfile"), base, package_files=package_files)
    if (host, machine) != ("x86_64", "aarch64"):
        return tools
    return Recipe("emulator", container_file("tools/emulator.Dockerfile"), tools)


def gcc_recipe(machine: str, major: str, base: str, host: str) -> Recipe:
    """The build tools, then GCC for `machine`: that major version if the base has it, else its default."""
    args = {"GCC": major, "TRIPLET": f"{machine}-linux-gnu"}
    return Recipe("gcc", container_file("tools/gcc.Dockerfile"), tools_recipe(machine, base, host), args)


def python_tools_recipe(base: Recipe, names: Sequence[str]) -> Recipe:
    """An image with Meson, colcon or both added. Only the projects that use them wait for it."""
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
