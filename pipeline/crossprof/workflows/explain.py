"""Finds the known failures in a log, and refuses a file that is not one."""

import io
import re
import shlex
import sys
from collections.abc import Sequence
from contextlib import nullcontext
from pathlib import Path
from typing import cast

from crossprof import known_failures
from crossprof.model.findings import Finding, UsageError

# These first bytes mark a compressed file. Each has the command that unpacks it.
_PACKED = {
    b"\x1f\x8b": "gzip -dc",
    b"BZh91": "bzip2 -dc",
    b"\xfd7zXZ": "xz -dc",
    b"\x28\xb5\x2f\xfd": "zstd -dc",
    b"PK\x03\x04": "unzip -p",
}
# Programs and captures hold error messages as data, which would be taken for failures.
_NOT_LOGS = (b"\x7fELF", b"SQLite format 3", b"NVIDIA Tegra Profiler Report", b"NVR\0")
_CONTROL = re.compile(rb"[\x01-\x06\x0e-\x1a\x1c-\x1f]")
_MOST_CONTROL = 0.03  # Random bytes have three times this share.


def explain_log(log: Path) -> Sequence[Finding]:
    """Return what the log shows. The path `-` stands for standard input."""
    try:
        with nullcontext(sys.stdin.buffer) if log == Path("-") else log.open("rb") as stream:
            head = cast(io.BufferedReader, stream).peek()
            _refuse_packed(log, head)
            if head.startswith(_NOT_LOGS):
                raise _binary(log)
            findings = known_failures.explain_stream(stream)
    except OSError as error:
        raise UsageError(
            "unreadable-file",
            f"Cannot read {log}: {error.strerror}.",
            "Name a log file, or - for standard input.",
            stage="read",
            path=log,
        ) from error
    # A serial console's log may begin with noise, so a log that showed something is taken as it is.
    if not findings and len(_CONTROL.findall(head)) > _MOST_CONTROL * len(head):
        raise _binary(log)
    return findings


def _refuse_packed(log: Path, head: bytes) -> None:
    for magic, unpack in _PACKED.items():
        if head.startswith(magic):
            name = "FILE" if log == Path("-") else shlex.quote(str(log))
            fix = f"Unpack it on the way:\n  {unpack} {name} | crossprof explain -"
            raise UsageError("not-a-log", "The log is compressed.", fix, stage="read", path=log)


def _binary(log: Path) -> UsageError:
    fix = "Name a file of text. `crossprof verify` reads programs, and `crossprof summarize` reads captures."
    return UsageError("not-a-log", "This is a binary file, not a log.", fix, stage="read", path=log)
