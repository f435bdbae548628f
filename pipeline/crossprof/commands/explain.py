"""`explain`: what went wrong, from a log."""

import sys
from contextlib import nullcontext
from pathlib import Path
from typing import Annotated

from crossprof import catalogue
from crossprof.commands.options import Argument
from crossprof.events import Notify
from crossprof.findings import UsageError
from crossprof.report.document import Document


def explain(
    notify: Notify,
    log: Annotated[Path, Argument("The output of a build, a program or a profiler; - for standard input.")],
) -> Document:
    """Name the cause and the fix of the failures in a log."""
    try:
        with nullcontext(sys.stdin.buffer) if log == Path("-") else log.open("rb") as stream:
            findings = catalogue.explain_stream(stream)
    except OSError as error:
        raise UsageError(
            "unreadable-file",
            f"Cannot read {log}: {error.strerror}.",
            "Name a log file, or - for standard input.",
            stage="read",
            path=log,
        ) from error
    headline = "What the log shows:" if findings else "The log shows no failure that crossprof knows."
    return Document(findings, views={"table": lambda: headline})
