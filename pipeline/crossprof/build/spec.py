"""All that decides a build, other than its sources, and the files that tell the builder so."""

import functools
import re
import shlex
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from itertools import chain
from pathlib import Path, PurePosixPath

from crossprof import cache, config
from crossprof.build.images import Toolchain
from crossprof.build.sysroot import MOUNT, Sysroot
from crossprof.platforms import Platform

DEFINES_HEADER = "tools/defines.h"

_SCRIPTS = ("builder.sh", "compiler.sh", "board_files.sh", "toolchain.cmake")
_ROLES = {"cc": "cc", "gcc": "cc", "c++": "cxx", "g++": "cxx", "nvcc": "nvcc"}
_FOR_BOTH = re.compile(r"-(O\d|g$|[DUI].|std=c\+\+)")
_FOR_GCC = re.compile(
    r"-(f(?!mad|tz|atbin|orward-unknown)|m(?!axrregcount|64)|W(?!error$|no-deprecated-gpu)|O|g\d)"
)
_TAKES_OPTIONS = re.compile(r"-X[a-z]+|--[a-z]+-options")

# Projects ask `uname` which machine they are being built for.
_UNAME = """#!/bin/sh
case ${{0##*/}}$* in arch | uname-[mpi] | uname--machine) echo {machine} ;; *) exec /bin/uname "$@" ;; esac
"""


@functools.cache
def script(name: str) -> str:
    return Path(__file__).with_name(name).read_text(encoding="utf-8")


@dataclass(frozen=True)
class Spec:
    platform: Platform
    toolchain: Toolchain
    sysroot: Sysroot | None
    source: PurePosixPath
    command: tuple[str, ...]  # empty for CMake
    settings: config.Build  # with the variant's defines, cmake and flags merged in

    @property
    def contained(self) -> bool:
        return self.toolchain.name != "host"

    def digest(self) -> str:
        return cache.digest(
            [script(name) for name in _SCRIPTS],
            self.files(PurePosixPath("/")),
            self.toolchain.image,
            self.sysroot and self.sysroot.volume,
            self.settings.env,
        )

    def files(self, work: PurePosixPath) -> dict[str, str]:
        """The workspace's tools folder, by path."""
        triplet = f"{self.platform.machine}-linux-gnu"
        files = {f"tools/{name}": script(name) for name in _SCRIPTS[1:]}
        files["tools/settings.sh"] = "".join(map(_assignment, self._settings(work, triplet).items()))
        # A header, unlike -D, carries any text through nvcc's shell, and overrides the project's own -D.
        files[DEFINES_HEADER] = "".join(
            "#undef {0}\n#define {0} {1}\n".format(name, value.replace("\n", " "))
            for name, value in self.settings.defines.items()
        )
        tools = shlex.quote(str(work / "tools"))
        for name, role in {**_ROLES, f"{triplet}-gcc": "cc", f"{triplet}-g++": "cxx"}.items():
            files[f"tools/bin/{name}"] = (
                f"#!/bin/bash\nrole={role}\n. {tools}/settings.sh\n. {tools}/compiler.sh\n"
            )
        if self.toolchain.cross:
            uname = _UNAME.format(machine=self.platform.machine)
            files |= {"tools/bin/uname": uname, "tools/bin/arch": uname}
        return files

    def _settings(self, work: PurePosixPath, triplet: str) -> Mapping[str, str | Sequence[str]]:
        settings, toolchain = self.settings, self.toolchain
        defines = ["-include", str(work / DEFINES_HEADER)] if settings.defines else []
        routed = list(route(settings.flags))
        return {
            "WORK": str(work),
            "SOURCE": str(self.source),
            "COMMAND": self.command,
            "TARGET": settings.target or "",
            "CMAKE_SETTINGS": [f"-D{name}={value}" for name, value in settings.cmake.items()],
            "HOST_FLAGS": [*defines, *(flag for flag, _ in routed if flag)],
            "NVCC_FLAGS": [*defines, *(flag for _, flag in routed)],
            "MACHINE": self.platform.machine,
            "TRIPLET": triplet,
            "SM": str(self.platform.sm),
            "CUDA": self.platform.cuda,
            "TARGET_DIR": self.platform.target_dir,
            "CROSS": "1" * toolchain.cross,
            "CONTAINED": "1" * self.contained,
            "SYSROOT": MOUNT if self.sysroot else "",
            "CUDA_HOME": toolchain.cuda_home,
            "REAL_CC": toolchain.cc,
            "REAL_CXX": toolchain.cxx,
            "REAL_NVCC": f"{work / 'tools/cuda' if self.contained else toolchain.cuda_home}/bin/nvcc",
        }


def merged(settings: config.Build, variant: config.Variant) -> config.Build:
    """A -D among the flags becomes a define, which nvcc neither splits at commas nor shows to a shell."""
    defines, flags = {}, []
    for layer in (settings, variant):
        defines.update(layer.defines)
        for word in chain.from_iterable(map(_words, layer.flags)):
            if macro := re.fullmatch(r"-D(\w+)(?:=(.*))?", word, re.DOTALL):
                defines[macro[1]] = "1" if macro[2] is None else macro[2]
            else:
                flags.append(word)
    changes = {
        "defines": dict(sorted(defines.items())),
        "cmake": dict(sorted((settings.cmake | variant.cmake).items())),
        "flags": tuple(flags),
    }
    return settings.model_copy(update=changes)


def _words(flag: str) -> list[str]:
    """People write "-Xptxas -v" as one item, while the space in -DNAME=a b belongs to it."""
    return flag.split() if re.match(r"-[\w-]+\s", flag) else [flag]


def route(flags: Iterable[str]) -> Iterator[tuple[str | None, str]]:
    """Each flag as GCC takes it, if it is GCC's, and as nvcc takes it."""
    previous = ""
    for flag in flags:
        if _TAKES_OPTIONS.fullmatch(previous):
            yield None, flag
        elif _FOR_BOTH.match(flag):
            yield flag, flag
        elif _FOR_GCC.match(flag):
            yield flag, "-Xcompiler=" + flag.replace(",", "\\,")
        else:
            yield None, flag
        previous = flag


def _assignment(setting: tuple[str, str | Sequence[str]]) -> str:
    name, value = setting
    return f"{name}={shlex.quote(value)}\n" if isinstance(value, str) else f"{name}=({shlex.join(value)})\n"
