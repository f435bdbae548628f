"""What an experiment records about itself. These records are the stored format: add, never rename."""

from datetime import datetime
from typing import Literal

from pydantic import BaseModel, ConfigDict

from crossprof.config import Compare, Profile, Variant
from crossprof.findings import Finding, Status

FORMAT = 1

CellStatus = Literal[
    "pending",
    "ok",
    "build-failed",
    "will-not-run",
    "board-failed",
    "run-failed",
    "check-failed",
    "nothing-measured",
]

EXIT_STATUS: dict[CellStatus, Status] = {
    "pending": Status.NOTHING_MEASURED,
    "ok": Status.OK,
    "build-failed": Status.BUILD_FAILED,
    "will-not-run": Status.WILL_NOT_RUN,
    "board-failed": Status.BOARD_UNFIT,
    "run-failed": Status.NOTHING_MEASURED,
    "check-failed": Status.NOTHING_MEASURED,
    "nothing-measured": Status.NOTHING_MEASURED,
}


class Record(BaseModel):
    model_config = ConfigDict(frozen=True, defer_build=True)


class BoardRecord(Record):
    """A board as it was probed. All but the host are None if it never answered."""

    host: str
    machine_id: str | None = None
    model: str | None = None
    module: str | None = None
    jetpack: str | None = None
    l4t: str | None = None
    cuda: str | None = None
    profiler: str | None = None
    profiler_version: str | None = None
    counters: bool = False  # kernels were replayed for metrics, so their durations are not a trace's


class BuildRecord(Record):
    """Where a finished build came from."""

    key: str  # names it in the store's cache of builds
    commit: str | None = None
    dirty: bool = False
    toolchain: str
    image: str | None = None
    compilers: dict[str, str] = {}  # name to version
    flags: tuple[str, ...] = ()  # as the real compile commands had them
    files: dict[str, str] = {}  # path to SHA-256
    code_hash: str | None = None  # equal for builds whose code is identical


class Conditions(Record):
    """The state of the board during one run. None where the board does not say."""

    power_mode: str | None = None
    clocks_locked: bool | None = None
    gpu_mhz: float | None = None
    cpu_mhz: float | None = None
    emc_mhz: float | None = None
    temperature_c: float | None = None  # the hottest sensor at its peak
    power_w: float | None = None
    energy_j: float | None = None
    throttled: tuple[str, ...] = ()  # the causes
    over_current_per_s: float | None = None  # events, each of which slows the clocks for an instant


class Run(Record):
    """One process. Times are this machine's, never the board's."""

    build: str
    started: datetime
    ended: datetime
    conditions: Conditions = Conditions()


class Round(Record):
    """Every build once, on one board, in the order run. A dropped round is counted but never compared."""

    board: str
    number: int
    runs: tuple[Run, ...]
    dropped: str | None = None  # why


class Cell(Record):
    """One build on one board. Only an `ok` cell is ranked or given a verdict."""

    board: str
    build: str
    status: CellStatus = "pending"
    built: BuildRecord | None = None
    command: tuple[str, ...] = ()  # the profiler's whole command line
    inputs: dict[str, str] = {}  # data files and the outputs of `prepare`: path to SHA-256


class Manifest(Record):
    format: int = FORMAT
    id: str
    created: datetime
    version: str  # of crossprof
    command: str  # profile, demo or nightly
    label: str | None = None
    confirms: str | None = None  # the experiment whose suspected regression this one tests again
    finished: bool = False
    seed: int
    planned_rounds: int
    program: tuple[str, ...]
    frame: str | None = None
    skip: int = 0
    settings: str = ""  # a hash of [app], whose `env` may hold secrets; by it --resume sees a change
    profile: Profile = Profile()
    allowed: tuple[str, ...] = ()  # the verifier's errors that the user overruled
    compare: Compare = Compare()
    boards: dict[str, BoardRecord]
    builds: dict[str, Variant]  # the first is the baseline
    cells: tuple[Cell, ...]
    rounds: tuple[Round, ...] = ()
    findings: tuple[Finding, ...] = ()
