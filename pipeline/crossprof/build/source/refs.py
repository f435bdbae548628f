"""These functions turn the git refs and ranges that a user names into commits."""

from pathlib import Path

from crossprof.build.source import git, source_folder
from crossprof.model.config import Project
from crossprof.model.findings import UsageError


def repository(project: Project) -> Path:
    """Return the repository that refs are looked up in."""
    folder = source_folder.find(project)
    if top := git.top_level(folder):
        return top
    raise UsageError(
        "not-a-repository",
        f"Refs need git, and {folder} is not part of a repository, or git is not installed.",
        "Compare builds by their `defines`, `cmake` or `flags`, or with `--against latest`.",
        stage="configure",
    )


def resolve(project: Project, ref: str) -> str:
    """Return the commit that a ref names."""
    top = repository(project)
    if found := git.commit(top, ref):
        return found
    fix = "Check its spelling, or fetch it; a CI job's shallow clone often lacks other branches."
    if git.commit(top, f"origin/{ref}"):
        fix = f"Did you mean origin/{ref}?"
    raise UsageError("unknown-ref", f"{ref!r} names no commit in {top}.", fix, stage="configure")


def commits(project: Project, span: str) -> list[str]:
    """Return the commits of "A..B" along first parents, oldest first and with A included."""
    start, dots, end = span.partition("..")
    if dots and start and not end.startswith("."):
        first, last = resolve(project, start), resolve(project, end or "HEAD")
        listed = git.ask(repository(project), "rev-list", "--reverse", "--first-parent", f"{first}..{last}")
        if listed:
            return [first, *listed.split()]
    raise UsageError(
        "bad-range",
        f"{span!r} is not a range that holds commits.",
        "Write OLDER..NEWER, such as main~5..main.",
        stage="configure",
    )
