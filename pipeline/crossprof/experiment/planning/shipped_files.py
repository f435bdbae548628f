"""Checks what a build would ship, before any board time is spent on it."""

import difflib
import filecmp
import os
from collections.abc import Iterable, Mapping
from pathlib import Path, PurePosixPath

from crossprof.board.deploy.layout import Layout
from crossprof.build.source import file_patterns
from crossprof.experiment.planning import data_files
from crossprof.model.config import App, Project, Variant
from crossprof.model.findings import Finding, UsageError

Paths = Mapping[str, Path]  # local files and links, by their paths in the deployed folder


class NoProgram(UsageError):
    """`run` names a program that is not shipped."""


def paths_in(folder: Path) -> dict[str, Path]:
    """Return the files and links under a folder, by their relative paths."""
    found = (path for path in sorted(folder.rglob("*")) if path.is_symlink() or path.is_file())
    return {path.relative_to(folder).as_posix(): path for path in found}


def check_build(project: Project, variant: Variant, folder: Path) -> None:
    """Check a finished build's folder together with today's `files` and the variant's `tracked`."""
    with data_files.tracked_files(project, variant.ref) as matches:
        tracked = file_patterns.combined(matches.values(), "tracked")
        check(project.config.app, paths_in(folder), tracked, file_patterns.data_files(project))


def check(app: App, built: Paths, tracked: Paths, data: Paths) -> None:
    """Refuse conflicting files, and a program that is not shipped."""
    check_conflicts({"the build": built, "`tracked`": tracked, "`files`": data})
    _check_program(app, {**built, **tracked, **data})


def left_behind(project: Project, variants: Iterable[Variant]) -> list[Finding]:
    """Warn of the project's files that a command names, but that neither `tracked` nor `files` ships."""
    app = project.config.app
    with data_files.tracked_files(project, None) as matches:
        shipped = {*file_patterns.data_files(project), *(name for each in matches.values() for name in each)}
    made = app.prepare.outputs if app.prepare else ()
    commands = [app.run, app.check, app.prepare and app.prepare.run, *(each.args for each in variants)]
    values = (word.rpartition("=")[2] for command in commands for word in command or ())
    named = dict.fromkeys(os.path.normpath(f"{app.cwd}/{each}") for each in values if each[:1] != "/")
    return [
        Finding(
            "file-not-shipped",
            "warning",
            f"A command names {name}, which is in the project but is not shipped to the board.",
            "If it is an input, add it to `tracked` under [app], or to `files` if git does not hold it.",
            stage="configure",
        )
        for name in named
        if os.path.isfile(project.folder / name) and name not in shipped and name not in made  # noqa: PTH113 (Path's own raises for a long word)
    ]


def check_conflicts(origins: Mapping[str, Paths]) -> None:
    """Refuse two different files for one path, or a file where another needs a folder."""
    shipped: dict[str, tuple[str, Path]] = {}
    for origin, paths in origins.items():
        for name, path in paths.items():
            first, other = shipped.setdefault(name, (origin, path))
            if first != origin and not (other.is_file() and filecmp.cmp(path, other, shallow=False)):
                raise _conflict(f"{first} and {origin} hold different files for the deployed path {name}.")
    for name, (origin, _) in shipped.items():
        for folder in map(str, PurePosixPath(name).parents):
            if folder in shipped:
                raise _conflict(f"{shipped[folder][0]} has a file {folder}, where {origin} has {name}.")


def check_shared_outputs(app: App, layouts: Mapping[str, Layout]) -> None:
    """Refuse a shared output of `prepare` that would replace a file in which the builds differ."""
    if app.prepare is None or app.prepare.per_build:
        return
    for output in app.prepare.outputs:
        versions: dict[str, str] = {}
        for layout in layouts.values():
            for name, file in layout.files.items():
                replaced = PurePosixPath(name).is_relative_to(output)
                if replaced and versions.setdefault(name, file.sha256) != file.sha256:
                    raise UsageError(
                        "conflicting-files",
                        f"The builds differ in {name}, which one output of `prepare` would replace in all.",
                        "Give the output another name, or set `per_build` under [app.prepare].",
                        stage="deploy",
                    )


def _conflict(message: str) -> UsageError:
    fix = "Narrow `files` or `tracked` under [app], so that each path has one origin."
    return UsageError("conflicting-files", message[0].upper() + message[1:], fix, stage="deploy")


def _check_program(app: App, shipped: Paths) -> None:
    program = app.run[0] if app.run else ""
    on_the_board = "/" not in program or program.startswith("/") or app.prepare is not None
    path = PurePosixPath(program)
    if on_the_board or str(path) in shipped:
        return
    programs = [
        f"./{name}" for name, file in shipped.items() if os.access(file, os.X_OK) and ".so" not in name
    ]
    likeliest = difflib.get_close_matches(
        program, programs or [f"./{name}" for name in shipped], n=8, cutoff=0
    )
    raise NoProgram(
        "no-program",
        f"`run` names {program}, which the build does not ship.",
        f"Name one that it does: {', '.join(likeliest)}."
        if shipped
        else "Add it to `tracked` under [app], which takes it from each build's own ref.",
        stage="deploy",
    )
