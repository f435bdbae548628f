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


def ends(project: Project, span: str) -> tuple[str, str]:
    """Return the two commits that "A..B" names. B is HEAD if it is left out."""
    start, dots, end = span.partition("..")
    if not (dots and start) or end.startswith("."):
        raise bad_range(span)
    return resolve(project, start), resolve(project, end or "HEAD")


def commits(project: Project, span: str) -> list[str]:
    """Return the commits of "A..B" along first parents, oldest first and with A included."""
    first, last = ends(project, span)
    if listed := git.ask(repository(project), "rev-list", "--reverse", "--first-parent", f"{first}..{last}"):
        return [first, *listed.split()]
    raise bad_range(span)


def bad_range(span: str) -> UsageError:
    message = f"{span!r} is not a range that holds commits."
    return UsageError("bad-range", message, "Write OLDER..NEWER, such as main~5..main.", stage="configure")
