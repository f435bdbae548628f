"""`prebuilt`: a folder that the user built, taken as it is."""

import os
import shutil
from pathlib import Path

from crossprof import cache, config
from crossprof.build import artifacts
from crossprof.build.artifacts import Artifact
from crossprof.build.snapshot import folder_versions, version
from crossprof.findings import UsageError
from crossprof.manifest import BuildRecord
from crossprof.verify import code_hash


def adopt(folder: Path, settings: config.Build, variant: config.Variant, store: Path) -> Artifact:
    """A copy in the store, so that `--against latest` still has it after the user's next build."""
    if variant.ref or settings.defines or settings.cmake or settings.flags:
        raise UsageError(
            "nothing-to-build",
            "A `prebuilt` folder is not compiled, so `ref`, `defines`, `cmake` and `flags` do nothing.",
            "Compare by `args`, or with `--against latest` after building it again.",
            stage="configure",
        )
    folder = folder.resolve()
    versions = folder_versions(folder, store)
    if not versions:
        raise UsageError(
            "no-source",
            f"{folder} is not a folder with files in it.",
            "Correct `prebuilt` under [build].",
            stage="configure",
        )
    outside = {
        name: (folder / name).resolve()
        for name in versions
        if not (folder / name).resolve().is_relative_to(folder)
    }
    key = cache.digest(versions, {name: version(path) for name, path in outside.items() if path.is_file()})
    with cache.locked(cache.entry("workspaces", key), lambda: None):
        if found := artifacts.load(store, key):
            return found
        with artifacts.draft(store, key) as draft:
            for name in versions:
                _copy(folder / name, draft.folder / name, folder)
            files = artifacts.hashes(draft.folder)
            record = BuildRecord(
                key=key, toolchain="prebuilt", files=files, code_hash=code_hash([draft.folder])
            )
            return draft.finish(record, ())


def _copy(source: Path, copy: Path, folder: Path) -> None:
    """A link that leaves the folder would dangle on the board, so its file is copied instead."""
    copy.parent.mkdir(parents=True, exist_ok=True)
    real = source.resolve()
    if source.is_symlink() and real.is_relative_to(folder):
        copy.symlink_to(os.path.relpath(real, source.parent))
    elif real.is_file():
        shutil.copy(real, copy)
