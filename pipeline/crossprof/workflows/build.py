"""Builds and verifies as an experiment would, and stops there."""

from collections.abc import Mapping
from contextlib import closing
from dataclasses import replace

from rich.console import Group, RenderableType
from rich.text import Text

from crossprof.board.link.connect import connect
from crossprof.board.link.protocol import Link, LinkLost
from crossprof.board.probe.facts import probe
from crossprof.board.probe.libraries import BoardLibraries
from crossprof.build.build_cache import Artifact
from crossprof.build.compile import build
from crossprof.build.sysroot.volume import Sysroot, sysroot
from crossprof.experiment.planning import shipped_files
from crossprof.model.config import Project, Variant
from crossprof.model.events import Notify, Progress
from crossprof.model.findings import BoardError, BuildError, Failure, Finding, Status, UsageError
from crossprof.model.platforms import Platform
from crossprof.report.console.verification import verification_view
from crossprof.report.document import Document
from crossprof.store import Store
from crossprof.verify import Verification, allowed_codes, verify


class DryBuild:
    def __init__(self, project: Project, store: Store, builds: Mapping[str, Variant], notify: Notify) -> None:
        self._project = project
        self._store = store
        self._builds = builds
        self._notify = notify
        self._findings: list[Finding] = []
        self._statuses: list[Status] = []
        self._files: list[dict[str, object]] = []
        self._views: list[RenderableType] = []
        self._allowed = allowed_codes(project.config.build.allow)
        store.prepare()

    def for_platform(self, platform: Platform) -> None:
        self._findings += platform.findings
        self._make(platform, None, None, None)

    def for_board(self, name: str) -> None:
        settings = self._project.config.board(name)
        try:
            with closing(connect(settings.host, self._notify)) as link:
                try:
                    facts = probe(link, settings)
                except LinkLost as error:
                    return self._while_away(name, error)
                self._findings += [finding.at(board=name) for finding in facts.findings]
                root = sysroot(self._project, name, link, facts, self._notify)
                self._make(facts.platform, root, link, name)
        except (BoardError, BuildError) as error:
            self._failed(error, name, None)

    def document(self) -> Document:
        status = Status.worst(self._statuses)
        fields = {"ok": status is Status.OK, "files": self._files}
        return Document(
            self._findings, status, fields, {"table": lambda: Group(*self._views)} if self._views else {}
        )

    def _while_away(self, name: str, error: LinkLost) -> None:
        root = sysroot(self._project, name, None, None, self._notify)
        if root is None:
            raise error
        message = f"The board is away, so this builds against the last copy of its libraries. {error}"
        self._findings.append(Finding("board-away", "warning", message, stage="probe", board=name))
        self._make(root.platform, root, None, name)

    def _make(self, platform: Platform, root: Sysroot | None, link: Link | None, board: str | None) -> None:
        for name, variant in self._builds.items():
            self._notify(Progress("build", f"{name}, for {platform}", board))
            try:
                artifact = build(
                    self._project,
                    variant,
                    platform,
                    sysroot=root,
                    store=self._store.folder,
                    notify=self._notify,
                )
            except BuildError as error:
                self._failed(error, board, name)
                continue
            libraries = (
                BoardLibraries(link, self._project.config.library_path(board, variant))
                if link and board
                else None
            )
            verification = verify([artifact.folder], platform, libraries=libraries, allow=self._allowed)
            self._report(artifact, verification, variant, board, name)

    def _report(
        self, artifact: Artifact, verification: Verification, variant: Variant, board: str | None, name: str
    ) -> None:
        def shipped(path: str) -> str:
            return path.removeprefix(f"{artifact.folder}/")

        concerns = verification.concerns(gpu=self._project.config.app.gpu)
        findings = [
            *artifact.findings,
            *(replace(each, path=each.path and shipped(each.path)) for each in concerns),
        ]
        self._statuses.append(Status.OK if verification.ok else Status.WILL_NOT_RUN)
        try:
            shipped_files.check_build(self._project, variant, artifact.folder)
        except shipped_files.NoProgram as error:
            self._failed(error, board, name)
            verification = replace(verification, ok=False)
        except UsageError as error:  # A machine that only builds need not have the data.
            findings.append(replace(error.finding, severity="warning"))
        self._findings += [each.at(board=board, build=name) for each in findings]
        self._files += [
            {**file, "shipped": shipped(file["path"]), "board": board, "build": name}
            for file in verification.fields()["files"]
        ]
        as_shipped = replace(
            verification, files=tuple(replace(it, path=shipped(it.path)) for it in verification.files)
        )
        self._views += [Text(f"{name}: {artifact.folder}", style="bold"), verification_view(as_shipped)]

    def _failed(self, failure: Failure, board: str | None, build: str | None) -> None:
        self._findings += [finding.at(board=board, build=build) for finding in failure.findings]
        self._statuses.append(failure.status)
