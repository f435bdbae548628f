"""A diagnosis is all that a report shows of what `doctor` found, on this machine or on a board."""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field

from crossprof.model import config
from crossprof.model.board_facts import MachineFacts
from crossprof.model.findings import Failure, Finding, Status
from crossprof.model.manifest import Conditions


@dataclass
class Diagnosis:
    findings: list[Finding] = field(default_factory=list)
    status: Status = Status.OK

    @contextmanager
    def check(self) -> Iterator[None]:
        """Note a failure inside the block, and go on with the next check."""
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
    docker: str | None = None  # This is the engine's endpoint, if it answers.
    ssh: str | None = None
    git: str | None = None
    free_bytes: int = 0


@dataclass(kw_only=True)
class BoardDiagnosis(Diagnosis):
    host: str
    survey: MachineFacts | None = None  # It is a `BoardFacts` if the board's platform is known.
    profiler_path: str | None = None  # An experiment would use this profiler.
    conditions: Conditions = field(default_factory=Conditions)
