"""Builds and verifies every cell, before any board is locked."""

from collections import defaultdict
from collections.abc import Mapping
from dataclasses import replace

from crossprof.board.deploy import File, Layout
from crossprof.board.libraries import BoardLibraries
from crossprof.build import artifacts, sources
from crossprof.build.artifacts import Artifact
from crossprof.build.compile import build
from crossprof.build.sysroot import Sysroot, sysroot
from crossprof.config import Project
from crossprof.events import Progress
from crossprof.experiment import layouts
from crossprof.experiment.journal import CellFailure, Journal
from crossprof.experiment.station import Station
from crossprof.findings import BuildError, Finding, UsageError
from crossprof.manifest import Cell
from crossprof.platforms import Platform
from crossprof.store import Store
from crossprof.verify import verify


class Builder:
    """One build serves all the boards of a platform, and is verified against each."""

    def __init__(self, project: Project, store: Store) -> None:
        self._project = project
        self._store = store
        self._data = {name: File.at(path) for name, path in sources.data_files(project).items()}
        self._sysroots: dict[Platform, Sysroot | None] = {}
        self._built: dict[tuple[Platform, str], Artifact | BuildError] = {}

    def build_for(self, station: Station, journal: Journal) -> dict[str, Layout]:
        """The layouts of the builds that can run on this board. The others are marked as failed."""
        libraries = BoardLibraries(station.link, self._project.config.library_path(station.name))
        ready = {}
        for cell in journal.pending():
            try:
                artifact = self._artifact(cell, station, journal)
                self._verify(cell, artifact, station, libraries, journal)
                ready[cell.build] = self._layout(cell, artifact, station, journal)
            except CellFailure as failure:
                journal.fail(cell.build, failure)
        for finding in _identical_builds(journal):
            journal.notify(Progress("build", finding.message))
            journal.add([finding])
        return ready

    def _artifact(self, cell: Cell, station: Station, journal: Journal) -> Artifact:
        if cell.built:  # a resumed experiment, or the binary last measured
            if artifact := artifacts.load(self._store.folder, cell.built.key):
                return artifact
            message = f"The binary of {cell.build} is no longer in the store."
            raise UsageError("cannot-resume", message, "Start a new experiment.", stage="build")
        key = station.facts.platform, cell.build
        if key not in self._built:
            journal.notify(Progress("build", cell.build))
            try:
                self._built[key] = self._compile(cell, station, journal)
            except BuildError as error:
                self._built[key] = error
        result = self._built[key]
        if isinstance(result, BuildError):
            raise CellFailure("build-failed", result.findings)
        journal.set(cell.build, built=result.record)
        journal.add(result.findings, cell.build)
        return result

    def _compile(self, cell: Cell, station: Station, journal: Journal) -> Artifact:
        platform, notify = station.facts.platform, journal.notify
        if platform not in self._sysroots:
            self._sysroots[platform] = sysroot(self._project, cell.board, station.link, station.facts, notify)
        variant, root = journal.plan.builds[cell.build], self._sysroots[platform]
        artifact = build(
            self._project, variant, platform, sysroot=root, store=self._store.folder, notify=notify
        )
        if artifact.log.exists():
            journal.log(f"build {cell.build}", artifact.log.read_text(encoding="utf-8", errors="replace"))
        return artifact

    def _verify(
        self, cell: Cell, artifact: Artifact, station: Station, libraries: BoardLibraries, journal: Journal
    ) -> None:
        paths = [artifact.folder]
        verdict = verify(paths, station.facts.platform, libraries=libraries, allow=journal.plan.allowed)
        findings = [
            replace(each, path=each.path and each.path.removeprefix(f"{artifact.folder}/"))
            for each in verdict.concerns(gpu=self._project.config.app.gpu)
        ]
        if not verdict.ok:
            raise CellFailure("will-not-run", findings)
        journal.add(findings, cell.build)

    def _layout(self, cell: Cell, artifact: Artifact, station: Station, journal: Journal) -> Layout:
        inputs = {name: file.sha256 for name, file in self._data.items()}
        if changed := [name for name in inputs if cell.inputs.get(name, inputs[name]) != inputs[name]]:
            message = f"{changed[0]} has changed since the experiment began."
            raise UsageError("cannot-resume", message, "Start a new experiment.", stage="deploy")
        journal.set(cell.build, inputs={**cell.inputs, **inputs})
        place = list(journal.plan.builds).index(cell.build)
        folder = layouts.project_folder(self._project, station) / f"build-{place}"
        layout = layouts.lay_out(self._project.config, station, artifact, self._data, folder)
        try:
            layouts.check_shipped(self._project.config.app, layout)
        except UsageError as error:
            if journal.plan.builds[cell.build].ref is None:
                raise
            raise CellFailure("build-failed", error.findings) from error  # an old commit may lack it
        return layout


def _identical_builds(journal: Journal) -> list[Finding]:
    twins: Mapping[object, list[str]] = defaultdict(list)
    for cell in journal.pending():
        if cell.built and cell.built.code_hash:
            twins[cell.built.code_hash, journal.plan.builds[cell.build].args].append(cell.build)
    return [
        Finding(
            "identical-builds",
            "warning",
            f"{', '.join(names[:-1])} and {names[-1]} compile to the same code.",
            "If they should differ, check that the source uses the macro or the change.",
            stage="build",
        )
        for names in twins.values()
        if len(names) > 1
    ]
