"""Builds one variant for one platform, or finds that it has been built."""

import tempfile
from dataclasses import replace
from pathlib import Path

from crossprof import cache, config
from crossprof.build import artifacts, flags, host, prebuilt, products, snapshot
from crossprof.build.artifacts import Artifact, Draft
from crossprof.build.images import toolchain_image
from crossprof.build.log import Log
from crossprof.build.products import Records
from crossprof.build.programs import MAKEFILES
from crossprof.build.snapshot import Snapshot
from crossprof.build.spec import Spec, merged
from crossprof.build.sysroot import Sysroot
from crossprof.build.workspace import ANSWERED, Workspace
from crossprof.engine import Engine
from crossprof.events import Notify, Progress
from crossprof.findings import BuildError
from crossprof.manifest import BuildRecord
from crossprof.platforms import Platform
from crossprof.verify import code_hash


def build(
    project: config.Project,
    variant: config.Variant,
    platform: Platform,
    *,
    sysroot: Sysroot | None,
    store: Path,
    notify: Notify,
    sources: Snapshot | None = None,
) -> Artifact:
    """Safe to call from several threads and processes. The caller verifies the result."""
    settings = merged(project.config.build, variant)
    if settings.prebuilt:
        return prebuilt.adopt(project.folder / settings.prebuilt, settings, variant, store)

    engine = None if settings.toolchain == "host" else Engine.connect()
    if engine:
        toolchain = toolchain_image(engine, platform, settings, notify)
    else:
        toolchain, sysroot = host.toolchain(platform, settings), None
    sources = sources or snapshot.take(project, variant.ref, store)
    spec = Spec(platform, toolchain, sysroot, sources.source, _command(settings, sources), settings)
    key = cache.digest(spec.digest(), sources.versions)

    artifact = artifacts.load(store, key)
    if artifact is None:
        workspace = Workspace(engine, spec, sources, project.folder, variant)
        with workspace.held(lambda: notify(Progress("build", "Waiting for another build of this project"))):
            artifact = artifacts.load(store, key)
            if artifact is None:
                with artifacts.draft(store, key) as draft:
                    artifact = _compile(workspace, spec, sources, draft, notify)
    # Two commits can have the same files.
    record = artifact.record.model_copy(update={"commit": sources.commit, "dirty": sources.dirty})
    return replace(
        artifact,
        record=record,
        findings=(*toolchain.findings, *(sysroot.findings if sysroot else ()), *artifact.findings),
    )


def _command(settings: config.Build, sources: Snapshot) -> tuple[str, ...]:
    """The command that builds the project, or none for CMake."""
    if settings.command or str(sources.source / "CMakeLists.txt") in sources.versions:
        return settings.command or ()
    if any(str(sources.source / name) in sources.versions for name in MAKEFILES):
        return ("make", settings.target) if settings.target else ("make",)
    raise BuildError(
        "no-build-system",
        f"{sources.root / sources.source} has no CMakeLists.txt or Makefile"
        + (f" in commit {sources.commit:.12}." if sources.blobs else " that git does not ignore."),
        "Under [build], set `source` to the folder that has one, or `command` to what builds the project.",
        stage="build",
    )


def _compile(workspace: Workspace, spec: Spec, sources: Snapshot, draft: Draft, notify: Notify) -> Artifact:
    notify(Progress("build", f"Building for {spec.platform}"))
    with (
        draft.log.open("w", encoding="utf-8") as file,
        tempfile.TemporaryFile(dir=draft.log.parent) as answer,
    ):
        log = Log(file, spec, workspace.path, sources.root, notify)
        status = workspace.build(answer, log.add)
        records = (
            products.unpack(answer, workspace.path, sources, draft.folder)
            if status in ANSWERED
            else Records()
        )

    compiled = flags.compilations(log.without_secrets(records.commands), workspace.path, sources)
    workspace.remember({unit for compilation in compiled for unit in compilation.units})
    findings = [
        *flags.warnings(compiled, spec, sources),
        *flags.unused_variables(records.configure_log, spec),
    ]
    if status:
        raise log.failure(status, draft.keep_log(), findings)

    products.add_vendored(draft.folder, sources, spec.platform.machine)
    files = artifacts.hashes(draft.folder)
    if not files:
        raise BuildError(
            "nothing-built",
            "The build succeeded, but it made no program or shared library.",
            f"Check `target` and `command` under [build]. The log is in {draft.keep_log()}.",
            stage="build",
        )
    record = BuildRecord(
        key=draft.key,
        commit=sources.commit,
        dirty=sources.dirty,
        toolchain=spec.toolchain.name,
        image=spec.toolchain.image if spec.contained else None,
        compilers=dict(line.split(" ", 1) for line in records.compilers.splitlines()),
        flags=flags.effective(compiled, spec),
        files=files,
        code_hash=code_hash([draft.folder]),
    )
    return draft.finish(record, findings)
