"""Checks this machine and the project's configuration."""

import os
import shutil
from pathlib import Path

from rich.filesize import decimal

from crossprof.analysis.diagnosis import Diagnosis, MachineDiagnosis
from crossprof.board.link.local import LOCAL
from crossprof.build import no_build
from crossprof.build.source import file_patterns
from crossprof.build.source.refs import resolve
from crossprof.docker_engine import Engine
from crossprof.experiment.planning.program_check import check_program
from crossprof.model import config
from crossprof.model.findings import BuildError, UsageError

LOW_DISK_BYTES = 2 * 10**9


def check_machine(config_file: Path | None) -> MachineDiagnosis:
    diagnosis = MachineDiagnosis(ssh=shutil.which("ssh"), git=shutil.which("git"))
    if config_file or config.find(Path.cwd()):
        with diagnosis.check():
            diagnosis.project = config.load(config_file)
            _check_project(diagnosis, diagnosis.project)
    else:
        diagnosis.warn(
            "no-configuration", f"There is no {config.FILE_NAME} here or above.", "Run `crossprof init HOST`."
        )
    settings = diagnosis.project.config if diagnosis.project else config.Config()

    try:
        diagnosis.docker = Engine.connect().endpoint
    except BuildError as error:
        if compiles(diagnosis.project) and settings.build.toolchain != "host":
            diagnosis.fail(error)
    if not diagnosis.ssh and not settings.boards:  # With boards, their own checks say so.
        diagnosis.warn(
            "no-ssh",
            "There is no ssh on the PATH.",
            f"Install OpenSSH's client, unless the board is {LOCAL}.",
        )
    if not diagnosis.git:
        diagnosis.warn(
            "no-git", "There is no git, so refs cannot be built and results name no commit.", "Install git."
        )

    store = diagnosis.project.store_folder() if diagnosis.project else Path.cwd()
    folder = next(folder for folder in (store, *store.parents) if folder.exists())
    diagnosis.free_bytes = shutil.disk_usage(folder).free
    if diagnosis.project and not os.access(folder, os.W_OK):
        message = f"Results cannot be stored, since {folder} is not writable."
        diagnosis.fail(UsageError("bad-store", message, "Correct its owner, or pass --store."))
    if diagnosis.free_bytes < LOW_DISK_BYTES:
        message = f"Only {decimal(diagnosis.free_bytes)} is free in {folder}."
        diagnosis.warn("low-disk", message, "Make room; `crossprof clean` prunes what crossprof made.")
    return diagnosis


def compiles(project: config.Project | None) -> bool:
    """Say whether a toolchain is needed, as it is taken to be where there is no configuration yet."""
    try:
        return project is None or not (project.config.build.prebuilt or no_build.applies(project))
    except UsageError:  # The check of the project reports it.
        return False


def _check_project(diagnosis: Diagnosis, project: config.Project) -> None:
    settings = project.config
    with diagnosis.check():
        if not settings.app.run:
            raise UsageError("no-program", "The configuration names no program.", "Set `run` under [app].")
        check_program(settings.app.run)
    if not settings.boards:
        diagnosis.warn(
            "no-board", "The configuration names no board.", 'Add [boards.NAME] with host = "HOST".'
        )
    key = "prebuilt" if settings.build.prebuilt else "source"
    if not (folder := project.folder / (settings.build.prebuilt or settings.build.source)).is_dir():
        diagnosis.fail(
            UsageError("no-source", f"{folder} is not a folder.", f"Correct `{key}` under [build].")
        )
    with diagnosis.check():
        file_patterns.data_files(project)
    refs = [*(variant.ref for variant in settings.builds.values()), settings.nightly.baseline]
    for ref in dict.fromkeys(filter(None, refs)):
        with diagnosis.check():
            resolve(project, ref)
