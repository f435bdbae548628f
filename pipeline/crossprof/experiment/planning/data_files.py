"""Finds the files that ship beside a build. All builds share `files`, and each has its own `tracked`."""

import functools
import os
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path

from crossprof import cache
from crossprof.board.deploy.layout import ShippedFile
from crossprof.build.source import copies, file_patterns, git, refs, snapshot
from crossprof.build.source.checkout import checked_out
from crossprof.model.config import Project, Variant
from crossprof.model.findings import Finding, UsageError

_MOST_NAMED = 5


@dataclass(frozen=True)
class DataFile:
    """One of `files`, as it was when the plan was made."""

    origin: str  # relative to the project's folder
    sha256: str
    size: int
    executable: bool

    def locate(self, project: Project) -> ShippedFile:
        """Return its copy, or else the original, whose hash is checked as it is sent."""
        source = copies.find(self.sha256, cache.file_hash) or project.folder / self.origin
        return ShippedFile(source, self.sha256, self.size, self.executable)

    def lost(self, project: Project) -> bool:
        """Say whether neither the copy nor the original still has these contents."""
        source = self.locate(project).source
        return not source.is_file() or cache.file_hash(source) != self.sha256


def describe_data(project: Project, paths: Mapping[str, Path]) -> dict[str, DataFile]:
    """Hash each of `files` as it is now."""
    files = {name: ShippedFile.at(path) for name, path in paths.items()}
    return {
        name: DataFile(os.path.relpath(file.source, project.folder), file.sha256, file.size, file.executable)
        for name, file in files.items()
    }


def keep_data(project: Project, data: Mapping[str, DataFile]) -> None:
    """Copy the files, so that an edit during the experiment does not reach the board."""
    copies.keep({file.sha256: (project.folder / file.origin).resolve() for file in data.values()})


@contextmanager
def tracked_files(project: Project, commit: str | None) -> Iterator[dict[str, dict[str, Path]]]:
    """Yield the files that each pattern of `tracked` matches in a commit, or else in the working tree."""
    patterns = project.config.app.tracked
    if commit is None or not patterns:
        yield {pattern: file_patterns.matching(project.folder, pattern, "tracked") for pattern in patterns}
        return
    root = refs.repository(project)
    from_root = [os.path.relpath(project.folder / pattern, root) for pattern in patterns]
    for pattern, path in zip(patterns, from_root, strict=True):
        if pattern.startswith(("/", "~")) or path.split("/")[0] == "..":
            message = f"{pattern!r} in `tracked` is not a relative path inside {root}, so no ref has it."
            raise UsageError("bad-configuration", message, "Move it to `files`.", stage="configure")
    with checked_out(root, commit, from_root) as folder:
        if project.folder.is_relative_to(root):
            start = folder / project.folder.relative_to(root)
        else:  # The configuration lies outside the repository, and its patterns lead into it.
            common, place = os.path.commonpath([project.folder, root]), folder / ".git"
            start, link = place / project.folder.relative_to(common), place / root.relative_to(common)
            link.parent.mkdir(parents=True)
            link.symlink_to(folder)
        start.mkdir(parents=True, exist_ok=True)
        yield {pattern: file_patterns.matching(start, pattern, "tracked") for pattern in patterns}


def files_differ(project: Project, paths: Mapping[str, Path], builds: Mapping[str, Variant]) -> list[Finding]:
    """Warn of each ref that has its own version of a file in `files`."""
    first_builds: dict[str, str] = {}
    for name, variant in builds.items():
        if variant.ref:
            first_builds.setdefault(variant.ref, name)
    if not (first_builds and paths):
        return []
    root = refs.repository(project)
    real = {name: path.resolve() for name, path in paths.items()}
    in_repository = {name: path for name, path in real.items() if path.is_relative_to(root)}
    plain_id = functools.cache(snapshot.object_id)

    @functools.cache
    def filtered_id(path: Path) -> str | None:
        """Git may convert a file's line ends, or keep it in LFS."""
        return git.ask(path.parent, "hash-object", "--", path.name)

    findings = []
    for commit, build in first_builds.items():
        tree, differing = git.tree(root, commit), []
        for name, path in in_repository.items():
            blob = tree.get(str(path.relative_to(root)))
            if blob and blob.id != plain_id(path) and blob.id != filtered_id(path):
                differing.append(name)
        if differing:
            findings.append(_files_differ(build, differing))
    return findings


def _files_differ(build: str, names: list[str]) -> Finding:
    listed = ", ".join(names[:_MOST_NAMED])
    if len(names) > _MOST_NAMED:
        listed += f" and {len(names) - _MOST_NAMED} more"
    return Finding(
        "files-differ",
        "warning",
        f"{build} has another version of {listed}, but every build runs with the working tree's.",
        "To give each build its own version, name the file in `tracked` under [app], and not in `files`.",
        stage="configure",
    )
