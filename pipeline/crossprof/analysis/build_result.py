"""A build result is all that a report shows of builds that were verified and not run."""

from dataclasses import dataclass, field
from pathlib import Path

from crossprof.model.findings import Finding, Status
from crossprof.verify import Verification


@dataclass(frozen=True)
class VerifiedBuild:
    name: str
    board: str | None
    folder: Path  # This folder holds the files that would be shipped.
    verification: Verification
    empty: bool = False  # There was nothing to build.

    def shipped(self, path: str) -> str:
        """Return the path that one of the build's files has within what is shipped."""
        return path.removeprefix(f"{self.folder}/")


@dataclass
class BuildResult:
    """A build result holds each build that compiled, and the findings of all of them."""

    builds: list[VerifiedBuild] = field(default_factory=list)
    findings: list[Finding] = field(default_factory=list)
    status: Status = Status.OK
