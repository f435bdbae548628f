"""Chooses a probed board's profiler and tries its sudo, before anything is built."""

from dataclasses import dataclass, field

from crossprof.board.jobs import sudo
from crossprof.board.link.protocol import Link
from crossprof.model import config
from crossprof.model.board_facts import BoardFacts
from crossprof.model.events import Notify, Progress
from crossprof.model.findings import BoardError, Finding
from crossprof.model.manifest import BoardRecord
from crossprof.profilers.capture.choose import choose, tracer
from crossprof.profilers.capture.recording import Profiler


@dataclass(frozen=True)
class ConnectedBoard:
    """A board that has answered: its settings, its facts, and the link and profiler to use with it."""

    name: str
    settings: config.Board
    link: Link
    facts: BoardFacts
    profiler: Profiler
    tracer: Profiler | None  # It finds the hottest kernels, if kernel metrics are wanted and none is named.
    root: bool  # The lease needs root, for the profiler or to lock the clocks.
    password: str | None = field(repr=False)
    findings: tuple[Finding, ...]

    @property
    def root_jobs(self) -> bool:
        """Whether a profiler must run the program as root."""
        return self.profiler.needs_root or bool(self.tracer and self.tracer.needs_root)

    @property
    def record(self) -> BoardRecord:
        """What the manifest keeps about this board."""
        platform = self.facts.platform
        return BoardRecord(
            host=self.settings.host,
            machine_id=self.facts.machine_id,
            model=self.facts.model,
            module=platform.module.name if platform.module else None,
            jetpack=platform.release.jetpack if platform.release else None,
            l4t=self.facts.l4t,
            cuda=self.facts.cuda,
            profiler=self.profiler.tool,
            profiler_version=self.profiler.version,
            counters=self.profiler.counters,
            state=self.facts.state,
            image=self.facts.container.image if self.facts.container else None,
        )


def connect_board(
    name: str, link: Link, facts: BoardFacts, settings: config.Board, profile: config.Profile, notify: Notify
) -> ConnectedBoard:
    """Make a board ready to be leased.

    If root is needed only to lock the clocks, a refusal by sudo is just a warning.
    """
    profiler, advice = choose(facts, profile)
    tool = "no profiler" if profiler.bare else f"{profiler.tool} {profiler.version or ''}".rstrip()
    notify(Progress("probe", f"{facts.platform}; {tool}"))
    findings = [*facts.findings, *advice]
    kernel_finder = tracer(facts, profile) if profiler.counters and not profile.kernels else None

    profiler_needs_root = profiler.needs_root or bool(kernel_finder and kernel_finder.needs_root)
    root, password = profiler_needs_root or settings.lock_clocks, None
    try:
        password = sudo.password(link, facts, notify) if root else None
    except BoardError as error:
        if profiler_needs_root:
            raise
        root = False
        message = f"The clocks are not locked, so timings will be noisier. {error}"
        findings.append(Finding("clocks-not-locked", "warning", message, error.finding.fix, stage="probe"))
    return ConnectedBoard(
        name, settings, link, facts, profiler, kernel_finder, root, password, tuple(findings)
    )
