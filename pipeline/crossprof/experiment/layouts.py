"""Turns a finished build and the program's data into its layout on a board."""

import difflib
import hashlib
import socket
from collections.abc import Mapping, Sequence
from dataclasses import replace
from pathlib import PurePosixPath

from crossprof.board.deploy import File, Layout
from crossprof.build.artifacts import Artifact
from crossprof.config import App, Config, Project
from crossprof.experiment.station import Station
from crossprof.findings import UsageError
from crossprof.verify import library_folders

_PATH = "/usr/local/cuda/bin:/usr/local/sbin:/usr/local/bin:/usr/sbin:/usr/bin:/sbin:/bin"


def project_folder(project: Project, station: Station) -> PurePosixPath:
    """Apart from other projects', and from other boards' where a lab shares its home folders."""
    identity = f"{socket.gethostname()}:{project.folder}:{station.facts.machine_id}"
    digest = hashlib.sha256(identity.encode(errors="replace")).hexdigest()[:10]
    return PurePosixPath(station.facts.workdir) / "deployed" / digest


def lay_out(
    config: Config, station: Station, artifact: Artifact, data: Mapping[str, File], folder: PurePosixPath
) -> Layout:
    app = config.app
    files, links = {}, {}
    for path in sorted(artifact.folder.rglob("*")):
        name = path.relative_to(artifact.folder).as_posix()
        if path.is_symlink():
            links[name] = str(path.readlink())
        elif path.is_file():
            files[name] = File.at(path)
    files |= data
    for command in filter(None, [app.run, app.check, app.prepare.run if app.prepare else None]):
        if (name := str(PurePosixPath(command[0]))) in files:  # a script may have lost its mode on the way
            files[name] = replace(files[name], executable=True)
    links = {name: target for name, target in links.items() if name not in files}
    libraries = [str(folder / each) for each in library_folders(artifact.folder)]
    return Layout(folder, files, links, app.cwd, _environment(config, station, libraries))


def _environment(config: Config, station: Station, libraries: Sequence[str]) -> dict[str, str]:
    """The same with and without sudo. HOME is ours, so that root leaves nothing in the user's."""
    facts = station.facts
    env = {
        "PATH": _PATH,
        "HOME": f"{facts.workdir}/home",
        "TMPDIR": f"{facts.workdir}/tmp",
        "PYTHONUSERBASE": f"{facts.home}/.local",
        "LC_ALL": "C",
        **config.environment(station.name),
    }
    if search := ":".join([*libraries, *config.library_path(station.name)]):
        env["LD_LIBRARY_PATH"] = search
    return env


def check_shipped(app: App, layout: Layout) -> None:
    """Catch a misspelt program before any board time is spent."""
    program = app.run[0] if app.run else ""
    path = PurePosixPath(program)
    made_on_board = app.prepare is not None
    if (
        "/" not in program
        or path.is_absolute()
        or made_on_board
        or str(path) in {*layout.files, *layout.links}
    ):
        return
    programs = [f"./{name}" for name, file in layout.files.items() if file.executable and ".so" not in name]
    likeliest = difflib.get_close_matches(program, programs, n=8, cutoff=0)
    raise UsageError(
        "no-program",
        f"`run` names {program}, which the build does not ship.",
        f"Name one that it does: {', '.join(likeliest)}."
        if programs
        else "Add a script to `files` under [app].",
        stage="deploy",
    )
