"""These functions find the folder that `source` under [build] names."""

from pathlib import Path

from crossprof.model.config import Project
from crossprof.model.findings import UsageError


def find(project: Project) -> Path:
    return (project.folder / project.config.build.source).resolve()


def check(project: Project) -> None:
    """Refuse a project whose source folder does not exist."""
    if not find(project).is_dir():
        message = f"{find(project)} is not a folder."
        raise UsageError("no-source", message, "Correct `source` under [build].", stage="configure")
