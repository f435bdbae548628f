"""Works out which of a build's files and settings the outputs of `prepare` depend on."""

import posixpath
import re
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from fnmatch import fnmatchcase

from crossprof import cache
from crossprof.board.deploy.layout import Layout
from crossprof.model.config import Prepare
from crossprof.model.findings import UsageError

_ELF, _SCRIPT = b"\x7fELF", b"#!"
_QUOTED = re.compile(r"""'([^']*)'|"([^"]*)\"""")
_SEPARATORS = re.compile(r"""[\s=,:;@<>|&()`'"]+""")
_MOST_LINKS = 40  # Linux follows no more.


@dataclass(frozen=True)
class Keys:
    """The keys of a build's outputs: one for the board's cache, and one for sharing between builds."""

    caching: str  # This holds all that the outputs depend on, but for the project and the board.
    sharing: str  # This leaves out the binaries, unless `per_build` is set.


def keys(step: Prepare, layout: Layout) -> Keys:
    """Hash the step's settings and the shipped files that it may read."""
    versions = {**layout.links, **{path: file.sha256 for path, file in layout.files.items()}}
    binaries = _starting_with(layout, _ELF)
    binaries |= {link for link in layout.links if _matching(layout, link) & binaries}

    paths = declared_inputs(step, layout) | _named_files(step, layout)
    if not step.inputs:  # Nothing says which data the step reads, so all of it counts.
        paths |= versions.keys() - binaries - _starting_with(layout, _SCRIPT)
    if step.per_build:
        paths |= versions.keys()
    if paths & binaries:  # A binary may load any of the others.
        paths |= binaries

    settings = [step.run, step.outputs, layout.cwd, _environment(layout)]
    caching = cache.digest(settings, {path: versions[path] for path in paths})
    sharing = cache.digest(settings, {path: versions[path] for path in paths - binaries})
    return Keys(caching, caching if step.per_build else sharing)


def _environment(layout: Layout) -> dict[str, str]:
    """Return the environment without the build's own library folders, which are named after its place."""
    folders = layout.env.get("LD_LIBRARY_PATH", "").split(":")
    others = [folder for folder in folders if not f"{folder}/".startswith(f"{layout.folder}/")]
    return {**layout.env, "LD_LIBRARY_PATH": ":".join(others)}


def declared_inputs(step: Prepare, layout: Layout) -> set[str]:
    """Return the shipped files and links that `inputs` matches."""
    paths: set[str] = set()
    for pattern in step.inputs:
        if not (matches := _matching(layout, pattern)):
            raise UsageError(
                "no-match",
                f"The input {posixpath.normpath(pattern)!r} of `prepare` matches no deployed file.",
                "Add the file to `files`, or correct the name.",
                stage="prepare",
            )
        paths |= matches
    return paths


def _named_files(step: Prepare, layout: Layout) -> set[str]:
    """Return the program, and the shipped paths that its arguments or its environment name."""
    program, *arguments = step.run
    values = _environment(layout).values()
    names = {program, *(posixpath.join(layout.cwd, name) for name in _possible_paths([*arguments, *values]))}
    return {path for name in names for path in _matching(layout, name)}


def _possible_paths(words: Iterable[str]) -> Iterator[str]:
    """Yield the parts of words such as --onnx=net.onnx, or of a whole script for `sh -c`."""
    for word in words:
        quoted = [single or double for single, double in _QUOTED.findall(word)]
        yield from filter(None, [word, word.partition("=")[2], *quoted, *_SEPARATORS.split(word)])


def _matching(layout: Layout, pattern: str) -> set[str]:
    """Return the shipped paths that a name, folder or wildcard matches, and those that links lead to."""
    found: set[str] = set()
    patterns = {posixpath.normpath(pattern)}
    for _ in range(_MOST_LINKS):
        found |= {path for each in patterns for path in layout.files if _matches(path, each)}
        further = set()
        for link, target in layout.links.items():
            leads_to = posixpath.join(posixpath.dirname(link), target)
            for each in patterns:
                if each.startswith(f"{link}/"):
                    further.add(posixpath.normpath(leads_to + each.removeprefix(link)))
                elif _matches(link, each) and link not in found:
                    found.add(link)
                    further.add(posixpath.normpath(leads_to))
        if not (patterns := further):
            break
    return found


def _matches(path: str, pattern: str) -> bool:
    return pattern in (".", path) or path.startswith(f"{pattern}/") or fnmatchcase(path, pattern)


def _starting_with(layout: Layout, mark: bytes) -> set[str]:
    paths = set()
    for path, file in layout.files.items():
        with file.source.open("rb") as stream:
            if stream.read(len(mark)) == mark:
                paths.add(path)
    return paths
