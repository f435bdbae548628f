"""Tells from a project's build files, without running them, where its programs will be once shipped.

It is a guess for `init` to write down: conditions are ignored, and loops and functions are passed over.
"""

import posixpath
import re
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field
from itertools import pairwise, takewhile
from pathlib import Path

MAKEFILES = ("GNUmakefile", "makefile", "Makefile")

# Whatever is built under either tree is shipped at its path within that tree.
_BUILD, _SOURCE = "/<build>", "/<source>"
_CMAKE_TOKEN = re.compile(
    r'#\[(=*)\[.*?(?:\]\1\]|\Z)|#[^\n]*|"((?:\\.|[^"\\])*)"|([()]|[^\s()"#]+)', re.DOTALL
)
_BLOCKS = ("function", "macro", "foreach", "while")
_INSTALL_KINDS = {
    "ARCHIVE",
    "LIBRARY",
    "RUNTIME",
    "PUBLIC_HEADER",
    "INCLUDES",
    "BUNDLE",
    "FRAMEWORK",
    "OBJECTS",
}
_MAKE_ASSIGNMENT = re.compile(r"(?:override |export )?\s*([\w.-]+)\s*([:?+]*)=\s*(.*)")
_NOT_A_PROGRAM = re.compile(r"^\.[A-Z]|[%$()*,]|\.(o|a|d|so[.\d]*|c|cc|cpp|cu|cuh|h|hpp|ptx|cubin|fatbin)$")
_SIDE_SHOW = re.compile(
    r"(^|[/_-])(tests?|unittests?|third_?party|3rdparty|extern(al)?)($|[/_-])", re.IGNORECASE
)
_LONGEST_VALUE = 10_000  # variables that double one another would fill the memory


def source_folders(root: Path) -> list[Path]:
    """The shallowest folders, no more than two down, that have a build file."""
    for depth in ("", "*/", "*/*/"):
        found = {path.parent for name in ("CMakeLists.txt", *MAKEFILES) for path in root.glob(depth + name)}
        own = [it for it in found if not re.search(r"(^|/)\.[^/]", it.relative_to(root).as_posix())]
        if sources := [it for it in own if it == root or not (it / "CMakeCache.txt").exists()]:
            return sorted(sources)
    return []


def programs(source: Path, machine: str) -> list[str]:
    """Paths in the deployed folder, the likeliest to be the main program first."""
    if (source / "CMakeLists.txt").is_file():
        found = _CMakeProject(source, machine).programs()
    else:
        makefile = next((source / name for name in MAKEFILES if (source / name).is_file()), None)
        found = _made(_text(makefile)) if makefile else []
    return sorted(dict.fromkeys(found), key=lambda path: bool(_SIDE_SHOW.search(path)))


def _text(path: Path) -> str:
    return path.read_text(encoding="utf-8-sig", errors="replace")


def _expand(text: str, variables: Mapping[str, str]) -> str:
    """Unknown variables stay as they are written."""
    for _ in range(8):
        text = re.sub(r"\$[({]([\w.-]+)[)}]", lambda it: variables.get(it[1], it[0]), text)[:_LONGEST_VALUE]
    return text


def _commands(text: str) -> Iterator[tuple[str, list[str]]]:
    name, depth, blocks = "", 0, 0
    arguments: list[str] = []
    for _, quoted, bare in (token.groups() for token in _CMAKE_TOKEN.finditer(text)):
        depth += {"(": 1, ")": -1}.get(bare, 0)
        if bare == ")" and depth == 0:
            blocks += (name in _BLOCKS) - (name.startswith("end") and name[3:] in _BLOCKS)
            if not blocks and arguments:
                yield name, arguments
            arguments = []
        elif depth == 0 and bare:
            name = bare.lower()
        elif bare != "(" and (bare or quoted):
            arguments.append(bare or quoted)


@dataclass
class _Executable:
    binary_folder: str
    properties: dict[str, str] = field(default_factory=dict)
    installed_in: str | None = None


class _CMakeProject:
    def __init__(self, source: Path, machine: str) -> None:
        self._source = source
        self._targets: dict[str, _Executable] = {}
        self._visited: set[Path] = set()
        self._variables = {
            "CMAKE_SOURCE_DIR": _SOURCE,
            "CMAKE_BINARY_DIR": _BUILD,
            "CMAKE_INSTALL_PREFIX": _BUILD,
            "CMAKE_INSTALL_BINDIR": "bin",
            "CMAKE_INSTALL_LIBDIR": "lib",
            "CMAKE_INSTALL_LIBEXECDIR": "libexec",
            "CMAKE_BUILD_TYPE": "Release",
            "CMAKE_SYSTEM_PROCESSOR": machine,
        }
        self._read(".", ".", self._variables)

    def programs(self) -> list[str]:
        installed = {name: target for name, target in self._targets.items() if target.installed_in}
        targets = installed or self._targets
        found = []
        for name in sorted(targets, key=lambda name: name != self._variables.get("PROJECT_NAME")):
            target, properties = targets[name], targets[name].properties
            built_in = posixpath.join(target.binary_folder, properties.get("RUNTIME_OUTPUT_DIRECTORY", ""))
            file = properties.get("RUNTIME_OUTPUT_NAME") or properties.get("OUTPUT_NAME") or name
            path = posixpath.normpath(posixpath.join(target.installed_in or built_in, file))
            found.append(re.sub(f"^({_BUILD}|{_SOURCE})?/", "", path))
        return [path for path in found if "$" not in path]

    def _read(self, folder: str, binary_folder: str, variables: dict[str, str]) -> None:
        file = (self._source / folder / "CMakeLists.txt").resolve()
        if file in self._visited or not file.is_file():
            return
        self._visited.add(file)
        here, built_here = posixpath.join(_SOURCE, folder), posixpath.join(_BUILD, binary_folder)
        variables.update(CMAKE_CURRENT_SOURCE_DIR=here, CMAKE_CURRENT_LIST_DIR=here)
        variables["CMAKE_CURRENT_BINARY_DIR"] = built_here
        for command, written in _commands(_text(file)):
            first, *rest = (_expand(argument, variables) for argument in written)
            if command == "set" and rest and not ("CACHE" in rest and first in variables):
                variables[first] = rest[0]
            elif command == "project":
                variables.update(PROJECT_NAME=first, PROJECT_SOURCE_DIR=here, PROJECT_BINARY_DIR=built_here)
                variables.setdefault("CMAKE_PROJECT_NAME", first)
            elif command == "add_subdirectory" and "EXCLUDE_FROM_ALL" not in rest:
                child = posixpath.relpath(posixpath.join(here, first), _SOURCE)
                binary = posixpath.join(built_here, rest[0] if rest else posixpath.relpath(child, folder))
                self._read(child, binary, dict(variables))
            elif command in ("add_executable", "cuda_add_executable"):
                self._add(first, rest, variables)
            elif command in ("set_target_properties", "set_property"):
                self._set_properties([first, *rest])
            elif command == "install" and first == "TARGETS":
                self._install(rest)

    def _add(self, name: str, rest: list[str], variables: Mapping[str, str]) -> None:
        if {"IMPORTED", "ALIAS", "EXCLUDE_FROM_ALL"}.isdisjoint(rest):
            output = variables.get("CMAKE_RUNTIME_OUTPUT_DIRECTORY") or variables.get(
                "EXECUTABLE_OUTPUT_PATH"
            )
            properties = {"RUNTIME_OUTPUT_DIRECTORY": output or ""}
            self._targets[name] = _Executable(variables["CMAKE_CURRENT_BINARY_DIR"], properties)

    def _set_properties(self, arguments: list[str]) -> None:
        names = list(takewhile(lambda word: not word.startswith("PROPERT"), arguments))
        settings = arguments[len(names) + 1 :]
        for name in self._targets.keys() & names:
            self._targets[name].properties.update(zip(settings[::2], settings[1::2], strict=False))

    def _install(self, arguments: list[str]) -> None:
        kind, destination = "RUNTIME", "bin"
        for word, following in pairwise(arguments):
            kind = word if word in _INSTALL_KINDS else kind
            if word == "DESTINATION" and kind == "RUNTIME":
                destination = following
        for name in self._targets.keys() & takewhile(lambda word: word != "DESTINATION", arguments):
            self._targets[name].installed_in = destination


def _made(makefile: str) -> list[str]:
    """The files that the default goal makes, as far as they look like programs."""
    variables: dict[str, str] = {}
    rules: dict[str, list[str]] = {}
    for line in makefile.replace("\\\n", " ").splitlines():
        line = "" if line.startswith("\t") else line.partition("#")[0].strip()  # noqa: PLW2901
        if assignment := _MAKE_ASSIGNMENT.fullmatch(line):
            name, kind, value = assignment.groups()
            before = variables.get(name, "")
            variables[name] = {"+": f"{before} {value}", "?": before or value}.get(kind, value)
        elif ":" in line and "=" not in line:
            targets, _, needs = _expand(line, variables).partition(":")
            for target in targets.split():
                rules.setdefault(target, []).extend(re.split("[|;]", needs)[0].lstrip(":").split())
    phony = {"all", "build", "default", *rules.get(".PHONY", ())}
    first = next((target for target in rules if not re.match(r"\.[^/]|.*%", target)), "")
    wanted = _expand(variables.get(".DEFAULT_GOAL", first), variables).split()
    for goal in wanted:  # grows as it goes
        wanted += [need for need in rules.pop(goal, ()) if goal in phony]
    return [
        posixpath.normpath(goal) for goal in wanted if goal not in phony and not _NOT_A_PROGRAM.search(goal)
    ]
