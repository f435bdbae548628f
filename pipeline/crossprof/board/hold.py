"""Our side of job.sh: take a board, keep the lease alive, run jobs, and let go."""

import getpass
import secrets
import socket
import tarfile
import tempfile
import threading
import time
from collections.abc import Callable
from contextlib import suppress
from datetime import UTC, datetime
from pathlib import Path, PurePosixPath
from shlex import quote
from typing import IO, TypeVar

from crossprof import config
from crossprof.board import workdir
from crossprof.board.jobs import Job, Outcome, assignments, pack
from crossprof.board.link import Completed, Link, LinkLost
from crossprof.board.probe import Survey
from crossprof.events import Notify, Progress
from crossprof.findings import BoardError, Failure, Finding

LEASE_S = 30  # a board that hears nothing for this long ends the job, restores its clocks and frees itself
RECONNECT_S = 60
_RENEW_S = 5
_BUSY, _GONE, _RUNNING = 75, 76, 77

T = TypeVar("T")


class HoldLost(BoardError):
    """The board let go of us: it restarted, or the lease ran out."""

    def __init__(self) -> None:
        super().__init__(
            "hold-lost",
            "The board restarted, or was out of reach for so long that it ended the job.",
            "Check its power and its network, then finish with `profile --resume`.",
            stage="capture",
        )


class Hold:
    """Exclusive use of a board, from `take` until `release`."""

    def __init__(self, link: Link, facts: Survey, settings: config.Board, notify: Notify) -> None:
        self.link = link
        self.workdir = PurePosixPath(facts.workdir)
        self.folder = self.workdir / "holds" / secrets.token_hex(6)
        self._facts = facts
        self._settings = settings
        self._notify = notify
        self._jobs = 0
        self._released = threading.Event()

    @property
    def next_out(self) -> PurePosixPath:
        """The folder whose files come back with the next job."""
        return self.folder / "jobs" / str(self._jobs + 1) / "out"

    def take(self, purpose: str, *, root: bool = False, password: str | None = None) -> list[Finding]:
        """Wait for the lock for as long as the board's `wait` allows. Only a root hold locks clocks."""
        deadline = time.monotonic() + self._settings.wait
        told = None
        while (done := self._try(purpose, root, password, _RENEW_S if told else 0)).status == _BUSY:
            holder = done.stdout.strip() or "somebody else"
            if time.monotonic() >= deadline or self._released.is_set():
                message = f"The board is held by {holder}."
                raise BoardError(
                    "board-busy", message, "Try later, or raise the board's `wait`.", stage="deploy"
                )
            if holder != told:
                self._notify(Progress("deploy", f"waiting up to {self._settings.wait:g} s for {holder}"))
                told = holder
        workdir.checked(done, self.workdir)
        threading.Thread(target=self._renew, daemon=True).start()
        return _findings(done.stdout)

    def _try(self, purpose: str, root: bool, password: str | None, patience: int) -> Completed:
        since = f"{datetime.now(UTC):%Y-%m-%d %H:%M} UTC"
        settings = assignments(
            owner=self._facts.user,
            holder=f"{getpass.getuser()}@{socket.gethostname()} ({purpose}) since {since}",
            lease=LEASE_S,
            patience=patience,
            clocks=root and self._settings.lock_clocks,
            jetson_clocks=self._facts.jetson_clocks,
            tegrastats=self._facts.tegrastats,
        )
        scripts = {name: (Path(__file__).parent / name).read_text() for name in ("job.sh", "conditions.sh")}
        sudo = ""
        if root and self._facts.sudo != "root":
            sudo = "sudo -n" if password is None else "printf '%s\\n' \"$password\" | sudo -S -p ''"
        folder = quote(str(self.folder))
        script = f"""
            IFS= read -r password
            {workdir.claim_script(self.workdir)}
            mkdir -p {folder} && cd {folder} && tar -xmf - && mkfifo requests replies && : >alive >log &&
                {sudo} /bin/sh {folder}/job.sh take
            status=$?
            [ $status = 0 ] || rm -rf {folder}
            exit $status
        """
        stdin = f"{password or ''}\n".encode() + pack({"settings": settings, **scripts})
        return self.link.run(script, stdin=stdin, timeout=120)

    def _renew(self) -> None:
        while not self._released.wait(_RENEW_S):
            with suppress(Failure):  # whoever is using the board will find out
                self._call("renew", timeout=_RENEW_S * 2)

    def _call(
        self, verb: str, *, stdin: bytes = b"", stdout: IO[bytes] | None = None, timeout: float
    ) -> Completed:
        script = quote(str(self.folder / "job.sh"))
        return self.link.run(
            f"[ -e {script} ] || exit {_GONE}; exec sh {script} {verb}",
            stdin=stdin,
            stdout=stdout,
            timeout=timeout,
        )

    def persist(self, step: Callable[[], T]) -> T:
        """Do a step that is safe to repeat, again and again while the link is down."""
        deadline = None
        while not self._released.is_set():
            try:
                if deadline and self._call("renew", timeout=_RENEW_S * 2).status == _GONE:
                    break
                return step()
            except LinkLost:
                if deadline is None:
                    self._notify(Progress("capture", f"lost the link; trying again for {RECONNECT_S} s"))
                    deadline = time.monotonic() + RECONNECT_S
                if time.monotonic() > deadline:
                    raise
                self._released.wait(1)
        raise HoldLost

    def run(self, job: Job, into: Path) -> Outcome:
        """Run a job to its end, and fetch its folder."""
        self._jobs += 1
        deadline = time.monotonic() + job.longest_s + 2 * RECONNECT_S
        told = False
        while _ask_again((done := self.persist(lambda: self._submit(job, into))).status):
            if time.monotonic() > deadline:
                message = "A job outlasted all its deadlines, and the board could not end it."
                raise BoardError(
                    "board-stuck", message, "Its GPU driver may have hung: restart it.", stage="capture"
                )
            if "cooling" in done.stderr and not told:
                self._notify(Progress("capture", "waiting for the board to cool"))
                told = True
        if done.status == _GONE:
            raise HoldLost
        workdir.checked(done, self.workdir, "capture")
        return Outcome.read(into)

    def _submit(self, job: Job, into: Path) -> Completed:
        with tempfile.TemporaryFile(dir=into) as fetched:
            done = self._call(
                f"submit {self._jobs}", stdin=job.archive(), stdout=fetched, timeout=4 * _RENEW_S
            )
            if done.status == 0:
                fetched.seek(0)
                with tarfile.open(fileobj=fetched, mode="r|gz") as archive:
                    archive.extractall(into, filter=_plain_files)
        return done

    def release(self) -> list[Finding]:
        """End any job, restore the clocks and free the lock. Safe from any thread, and more than once."""
        if self._released.is_set():
            return []
        self._released.set()
        try:
            return _findings(self._call("release", timeout=60).stdout)
        except Failure:
            message = f"The board could not be told to stop. It does so by itself within {LEASE_S} s."
            return [Finding("board-not-released", "note", message, stage="capture")]


def _ask_again(status: int) -> bool:
    """The job is still running, or the script that we asked was killed before it could tell."""
    return status == _RUNNING or status > 128


def _plain_files(entry: tarfile.TarInfo, folder: str) -> tarfile.TarInfo | None:
    return tarfile.data_filter(entry, folder) if entry.isfile() or entry.isdir() else None


def _findings(output: str) -> list[Finding]:
    """What job.sh could not do."""
    findings = []
    for code, _, detail in (line.partition(" ") for line in output.splitlines()):
        if code == "clocks-not-locked":
            message, fix = (
                f"The clocks could not be locked: {detail}",
                "Try `sudo jetson_clocks` on the board.",
            )
        elif code == "clocks-not-restored":
            message = "The clocks could not be restored."
            fix = f"Run `sudo jetson_clocks --restore {quote(detail)}` on the board, or restart it."
        else:
            continue
        findings.append(Finding(code, "warning", message, fix, stage="capture"))
    return findings
