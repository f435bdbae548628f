"""What `doctor` looks at. No check stops another, so that one visit lists every problem."""

import os
import shutil
from collections.abc import Iterator
from contextlib import closing, contextmanager
from dataclasses import dataclass, field
from pathlib import Path, PurePosixPath
from shlex import quote

from rich.filesize import decimal

from crossprof import known_failures
from crossprof.board import workdir
from crossprof.board.jobs import sudo, telemetry
from crossprof.board.jobs.lease import bad_lock
from crossprof.board.link.connect import connect
from crossprof.board.link.local import LOCAL
from crossprof.board.link.protocol import Link
from crossprof.board.probe.facts import recognise, survey
from crossprof.build.source import file_patterns
from crossprof.build.source.refs import resolve
from crossprof.build.toolchain import host, images
from crossprof.docker_engine import Engine
from crossprof.model import config
from crossprof.model.board_facts import BoardFacts, MachineFacts
from crossprof.model.events import Notify, silent
from crossprof.model.findings import BoardError, BuildError, Failure, Finding, Status, UsageError
from crossprof.model.manifest import Conditions
from crossprof.model.platforms import version
from crossprof.profilers.capture.choose import choose
from crossprof.profilers.capture.installed import flaw_of
from crossprof.profilers.capture.program_check import check_program
from crossprof.profilers.capture.recording import Profiler

_FULL, _TIGHT = 100 * 10**6, 2 * 10**9  # free bytes
_RENDER_SINCE_L4T = (36,)
_BOARD_TOOLS = "flock gzip ps setsid sha256sum tar timeout"


@dataclass
class Diagnosis:
    findings: list[Finding] = field(default_factory=list)
    status: Status = Status.OK

    @contextmanager
    def check(self) -> Iterator[None]:
        """A failure inside is noted, and the diagnosis goes on."""
        try:
            yield
        except Failure as failure:
            self.findings += failure.findings
            self.status = Status.worst([self.status, failure.status])

    def fail(self, failure: Failure) -> None:
        with self.check():
            raise failure

    def warn(self, code: str, message: str, fix: str | None) -> None:
        self.findings.append(Finding(code, "warning", message, fix))


@dataclass
class MachineDiagnosis(Diagnosis):
    project: config.Project | None = None
    docker: str | None = None  # the engine's endpoint, if it answers
    ssh: str | None = None
    git: str | None = None
    free_bytes: int = 0


@dataclass
class BoardDiagnosis(Diagnosis):
    survey: MachineFacts | None = None  # BoardFacts, if its platform is known
    profiler: Profiler | None = None
    conditions: Conditions = field(default_factory=Conditions)


def check_machine(config_file: Path | None) -> MachineDiagnosis:
    diagnosis = MachineDiagnosis(ssh=shutil.which("ssh"), git=shutil.which("git"))
    if config_file or config.find(Path.cwd()):
        with diagnosis.check():
            diagnosis.project = config.load(config_file)
            _check_project(diagnosis, diagnosis.project)
    else:
        diagnosis.warn(
            "no-configuration", f"There is no {config.FILE_NAME} here or above.", "Run `crossprof init HOST`."
        )
    settings = diagnosis.project.config if diagnosis.project else config.Config()

    try:
        diagnosis.docker = Engine.connect().endpoint
    except BuildError as error:
        if not settings.build.prebuilt and settings.build.toolchain != "host":
            diagnosis.fail(error)
    if not diagnosis.ssh and not settings.boards:  # A board's own diagnosis says so otherwise.
        diagnosis.warn(
            "no-ssh",
            "There is no ssh on the PATH.",
            f"Install OpenSSH's client, unless the board is {LOCAL}.",
        )
    if not diagnosis.git:
        diagnosis.warn(
            "no-git", "There is no git, so refs cannot be built and results name no commit.", "Install git."
        )

    store = diagnosis.project.store_folder() if diagnosis.project else Path.cwd()
    folder = next(folder for folder in (store, *store.parents) if folder.exists())
    diagnosis.free_bytes = shutil.disk_usage(folder).free
    if diagnosis.project and not os.access(folder, os.W_OK):
        message = f"Results cannot be stored, since {folder} is not writable."
        diagnosis.fail(UsageError("bad-store", message, "Correct its owner, or pass --store."))
    if diagnosis.free_bytes < _TIGHT:
        message = f"Only {decimal(diagnosis.free_bytes)} is free in {folder}."
        diagnosis.warn("low-disk", message, "Make room; `crossprof clean` prunes what crossprof made.")
    return diagnosis


def _check_project(diagnosis: Diagnosis, project: config.Project) -> None:
    settings = project.config
    with diagnosis.check():
        if not settings.app.run:
            raise UsageError("no-program", "The configuration names no program.", "Set `run` under [app].")
        check_program(settings.app.run)
    if not settings.boards:
        diagnosis.warn(
            "no-board", "The configuration names no board.", 'Add [boards.NAME] with host = "HOST".'
        )
    key = "prebuilt" if settings.build.prebuilt else "source"
    if not (folder := project.folder / (settings.build.prebuilt or settings.build.source)).is_dir():
        diagnosis.fail(
            UsageError("no-source", f"{folder} is not a folder.", f"Correct `{key}` under [build].")
        )
    with diagnosis.check():
        file_patterns.data_files(project)
    refs = [*(variant.ref for variant in settings.builds.values()), settings.nightly.baseline]
    for ref in dict.fromkeys(filter(None, refs)):
        with diagnosis.check():
            resolve(project, ref)


def check_board(board: config.Board, settings: config.Config, notify: Notify) -> BoardDiagnosis:
    diagnosis = BoardDiagnosis()
    with diagnosis.check(), closing(connect(board.host, notify)) as link:
        diagnosis.survey, answers = survey(link, board)
        with diagnosis.check():
            diagnosis.survey = recognise(diagnosis.survey, answers, board)
        _examine(diagnosis, link, diagnosis.survey, board, settings)
    return diagnosis


def fitness(link: Link, facts: BoardFacts, board: config.Board, settings: config.Config) -> list[Finding]:
    """The problems of a board that has just been probed."""
    diagnosis = BoardDiagnosis()
    with diagnosis.check():
        _examine(diagnosis, link, facts, board, settings)
    return diagnosis.findings


def _examine(
    diagnosis: BoardDiagnosis, link: Link, found: MachineFacts, board: config.Board, settings: config.Config
) -> None:
    if isinstance(found, BoardFacts):
        diagnosis.findings += found.findings
        with diagnosis.check():
            diagnosis.profiler, advice = choose(found, settings.profile)
            diagnosis.findings += advice
        flaws = (flaw_of(copy, found.platform) for copy in found.profilers)
        diagnosis.findings += [flaw for flaw in flaws if flaw and flaw not in diagnosis.findings]
        with diagnosis.check():
            diagnosis.findings += _toolchain_findings(found, settings.build)
    needs_root = bool(diagnosis.profiler and diagnosis.profiler.needs_root)
    with diagnosis.check():
        _check_sudo(diagnosis, link, found, needs_root=needs_root, lock_clocks=board.lock_clocks)
    if found.l4t and found.uid:
        _check_groups(diagnosis, link, found, needs_root=needs_root)
    if found.holder:
        fix = "Wait for them; the board's `wait` says for how long crossprof will."
        diagnosis.warn("board-busy", f"The board is held by {found.holder}.", fix)
    with diagnosis.check():
        _check_workdir(diagnosis, link, found)
    _check_conditions(diagnosis, link, found, board)


def _toolchain_findings(facts: BoardFacts, settings: config.Build) -> list[Finding]:
    if settings.prebuilt or settings.image:
        return []
    if settings.toolchain == "host":
        return list(host.toolchain(facts.platform, settings).findings)
    return images.choice(facts.platform, settings)[1]


def _check_sudo(
    diagnosis: Diagnosis, link: Link, found: MachineFacts, *, needs_root: bool, lock_clocks: bool
) -> None:
    if lock_clocks and not found.jetson_clocks:
        message = "`lock_clocks` is set, but the board has no jetson_clocks."
        diagnosis.warn("clocks-not-locked", message, "Remove the setting.")
    if not (needs_root or lock_clocks):
        return
    if found.sudo == "password" and not os.environ.get(sudo.PASSWORD_VARIABLE):
        fix = f"For unattended runs, set {sudo.PASSWORD_VARIABLE}."
        diagnosis.findings.append(
            Finding("sudo-needs-password", "note", "sudo will ask for a password, once.", fix)
        )
        return
    try:
        sudo.password(link, found, silent)
    except BoardError as error:
        if needs_root:
            raise BoardError(
                error.finding.code, f"The profiler needs root. {error}", error.finding.fix
            ) from error
        diagnosis.warn("clocks-not-locked", f"The clocks cannot be locked. {error}", error.finding.fix)


def _check_groups(diagnosis: Diagnosis, link: Link, found: MachineFacts, *, needs_root: bool) -> None:
    """A Jetson's GPU belongs to the group video and, by users' reports from JetPack 6 on, also to render."""
    script = "getent group render >/dev/null && echo render; [ -w /dev/nvmap ] && echo open"
    said = link.run(script).stdout.split()
    missing = []
    if "video" not in found.groups and "open" not in said:
        missing.append("video")
    if "render" not in found.groups and "render" in said and version(found.l4t or "") >= _RENDER_SINCE_L4T:
        missing.append("render")
    if not missing:
        return
    message = f"{found.user} is not in the group {' or '.join(missing)}, so CUDA may not open the GPU."
    fix = f"On the board, run `sudo usermod -aG {','.join(missing)} {found.user}`, then log in again."
    # Under a profiler that runs as root, only `prepare` and `check` run as the user.
    if "video" in missing and not needs_root:
        diagnosis.fail(BoardError("no-gpu-access", message, fix))
    else:
        diagnosis.warn("no-gpu-access", message, fix)


def _check_workdir(diagnosis: Diagnosis, link: Link, found: MachineFacts) -> None:
    if found.free_bytes < _TIGHT:
        message = f"Only {decimal(found.free_bytes)} is free for {found.workdir}."
        fix = known_failures.finding("disk-full").fix
        if found.free_bytes < _FULL:
            diagnosis.fail(BoardError("disk-full", message, fix))
        else:
            diagnosis.warn("low-disk", message, fix)
    # It is claimed just as a run would claim it, and whatever that made is taken away again.
    folder = PurePosixPath(found.workdir)
    script = f"""
        folder={quote(found.workdir)} mark={workdir.MARK}
        there=$folder
        until [ -e "${{there:-/}}" ]; do there=${{there%/*}}; done
        ({workdir.claim_script(folder)})
        status=$?
        [ "$there" = "$folder" ] || [ "$(ls -A "$folder" 2>&1)" != $mark ] || rm "$folder/$mark"
        while [ "$there" != "$folder" ]; do rmdir "$folder" 2>/dev/null; folder=${{folder%/*}}; done
        exit $status
    """
    workdir.checked(link.run(script), folder, "probe")


def _check_conditions(
    diagnosis: BoardDiagnosis, link: Link, found: MachineFacts, board: config.Board
) -> None:
    script = f"""
        PATH=$PATH:/usr/sbin:/sbin
        {telemetry.script()}
        snapshot
        gpu_users | sed 's/^/user /'
        lock_fault | sed 's/^/lock /'
        for tool in {_BOARD_TOOLS}; do command -v $tool >/dev/null || echo "missing $tool"; done
    """
    output = link.run(script).stdout

    def listed(key: str) -> str:
        return ", ".join(line.removeprefix(key) for line in output.splitlines() if line.startswith(key))

    diagnosis.conditions = now = telemetry.conditions(output, "", 0)
    if missing := listed("missing "):
        fix = "Install Ubuntu's coreutils, gzip, procps, tar and util-linux on it."
        diagnosis.fail(BoardError("missing-tools", f"The board lacks {missing}.", fix))
    if fault := listed("lock "):
        diagnosis.fail(bad_lock(fault, "probe"))
    if (users := listed("user ")) and not found.holder:
        diagnosis.warn(
            "gpu-in-use", f"The GPU is being used by {users}.", "Stop that while you measure, if you can."
        )
    if now.throttled or (now.temperature_c or 0) > board.cool_below:
        state = (
            f"throttled by {', '.join(now.throttled)}" if now.throttled else f"at {now.temperature_c:.0f} °C"
        )
        diagnosis.warn("board-hot", f"The board is {state}.", "Check its fan, or let it cool.")
