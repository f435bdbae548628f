"""Keeps boards connected, probed and, if asked, leased, so that several plans can run on them in turn."""

from collections.abc import Iterator, Mapping
from contextlib import ExitStack, closing, contextmanager
from dataclasses import replace
from pathlib import Path

from crossprof.board.jobs.lease import Lease
from crossprof.experiment.background_probe import BackgroundProbe
from crossprof.experiment.connected_board import ConnectedBoard, connect_board
from crossprof.experiment.recorder import Recorder
from crossprof.model.config import Config
from crossprof.model.events import Notify, Progress, Question
from crossprof.model.findings import Finding


class LeaseKeeper:
    """Takes one board's lease when a session needs it. With `keep`, the next session gets the same lease."""

    def __init__(self, board: ConnectedBoard, *, keep: bool) -> None:
        self.board = board
        self._keep = keep
        self._lease: Lease | None = None
        self._findings: list[Finding] = []  # what the board said when the lease was taken

    @contextmanager
    def leased(self, recorder: Recorder) -> Iterator[Lease]:
        """Yield a lease that has been taken. A block that fails always releases it."""
        keep = False
        try:
            lease = self._kept(recorder) or self._take(recorder)
            recorder.add(self._findings)
            yield lease
            keep = self._keep
        finally:
            if not keep:
                recorder.add(self.release())

    def release(self) -> list[Finding]:
        """Free the board, or stop waiting for it. Any thread may call this."""
        return self._lease.release() if self._lease else []

    def _kept(self, recorder: Recorder) -> Lease | None:
        """Return the last session's lease, unless it has ended, as it does when the board restarts."""
        if self._lease is None:
            return None
        self._lease.notify = recorder.notify
        if self._lease.is_active():
            return self._lease
        self._lease.release()
        return None

    def _take(self, recorder: Recorder) -> Lease:
        board, purpose = self.board, f"experiment {recorder.manifest.id}"
        lease = self._lease = Lease(board.link, board.facts, board.settings, recorder.notify)
        self._findings = lease.take(
            purpose, root=board.root, password=board.password, root_jobs=board.root_jobs
        )
        return lease


class BoardPool:
    """The boards that one command has connected to. Each is probed once.

    The first plan that names a board chooses its profiler, so all plans must have the same settings under
    [boards] and [profile]. With `keep_leases`, a board stays locked from its first session until `close`.
    `probes` are those that the caller has started already.
    """

    def __init__(
        self,
        notify: Notify,
        *,
        ssh_config: Path | None = None,
        keep_leases: bool = False,
        probes: Mapping[str, BackgroundProbe] | None = None,
    ) -> None:
        self._notify = notify
        self._ssh_config = ssh_config
        self._keep_leases = keep_leases
        self._probes = dict(probes or {})
        self._links = ExitStack()
        self._keepers: dict[str, LeaseKeeper] = {}

    def board(self, name: str, config: Config) -> ConnectedBoard:
        """Connect to a board and probe it, unless that has been done."""
        if name not in self._keepers:
            settings, notify = config.board(name), _for_board(name, self._notify)
            probe = self._probes.pop(name, None) or BackgroundProbe(config, name, self._ssh_config)
            self._links.enter_context(closing(probe))
            board = connect_board(name, probe.link, probe.facts(notify), settings, config.profile, notify)
            self._keepers[name] = LeaseKeeper(board, keep=self._keep_leases)
        return self._keepers[name].board

    def lease_keeper(self, name: str) -> LeaseKeeper:
        """Return the keeper of a connected board's lease."""
        return self._keepers[name]

    def close(self) -> list[Finding]:
        """Release the leases that were kept, and close the links. Return what a board could not undo."""
        with self._links:
            kept = self._keepers.items() if self._keep_leases else ()
            return [finding.at(board=name) for name, keeper in kept for finding in keeper.release()]


def _for_board(board: str, notify: Notify) -> Notify:
    """Return a callback that adds the board's name to all progress."""

    def notify_of_board(event: Progress | Question) -> str | None:
        return notify(replace(event, board=board) if isinstance(event, Progress) else event)

    return notify_of_board
