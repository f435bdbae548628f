"""The known failures of configs/failures.toml, and how they are found in a log."""

import io
import re
import tomllib
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import cache
from typing import IO, Any

from crossprof.findings import Finding, Severity
from crossprof.resources import CONFIGS

_BLOCK = 1 << 20
_REACH = 300  # how much of a line counts, on either side of a sign
_COLOUR = re.compile(rb"\x1b\[[0-9;?]{0,40}[A-Za-z]")


@dataclass(frozen=True)
class KnownFailure:
    code: str
    signs: Sequence[str]
    cause: str
    fix: str
    unless: Sequence[str] = ()
    severity: Severity = "error"
    effect: bool = False


@cache
def known_failures() -> list[KnownFailure]:
    entries = tomllib.loads((CONFIGS / "failures.toml").read_text(encoding="utf-8"))["failure"]
    return [KnownFailure(**entry) for entry in entries]


def finding(code: str, **places: Any) -> Finding:
    """The catalogue's words for a failure that was found some other way than in a log."""
    known = {failure.code: failure for failure in reversed(known_failures())}[code]
    return Finding(code, known.severity, known.cause, known.fix, **places)


def explain(text: str) -> list[Finding]:
    """The known failures in a text, causes first, each with the first line that shows it."""
    return explain_stream(io.BytesIO(text.encode(errors="replace")))


def explain_stream(log: IO[bytes]) -> list[Finding]:
    """As `explain`, for a log of any size."""
    failures = known_failures()
    seen: dict[int, str] = {}
    for block in _blocks(log):
        folded = block.lower()
        for index, failure in enumerate(failures):
            if index not in seen and (line := min(_lines_showing(failure, folded), default=None)):
                seen[index] = block[slice(*line)].decode(errors="replace").strip()
    shown = [(failures[index], line) for index, line in sorted(seen.items())]
    has_cause = any(failure.severity == "error" and not failure.effect for failure, _ in shown)
    return [
        Finding(failure.code, "note", f"This probably follows from another failure in the log:\n  {line}")
        if failure.effect and has_cause
        else Finding(failure.code, failure.severity, f"{failure.cause}\n  {line}", failure.fix)
        for failure, line in shown
    ]


def _blocks(log: IO[bytes]) -> Iterator[bytes]:
    """Runs of lines, without what terminals, serial consoles and web pages add to them."""
    cut = b""
    while read := log.read(_BLOCK):
        block = _COLOUR.sub(b"", (cut + read).replace(b"\0", b""))
        block = block.replace(b"\r", b"\n").replace("\N{NO-BREAK SPACE}".encode(), b" ")
        end = block.rfind(b"\n") + 1
        if len(block) - end > _BLOCK:  # An endless line is searched in pieces that overlap.
            yield block
            cut = block[-2 * _REACH :]
        else:
            yield block[:end]
            cut = block[end:]
    yield cut


def _lines_showing(failure: KnownFailure, block: bytes) -> Iterator[tuple[int, int]]:
    """Where each sign first shows. A plain search for its longest part does most of the work."""
    for sign in failure.signs:
        anchor = max(_parts(sign), key=len)
        end = 0
        while (at := block.find(anchor, end)) >= 0:
            before, after = max(at - _REACH, 0), at + len(anchor) + _REACH
            start = max(block.rfind(b"\n", before, at) + 1, before)
            end = at + len(block[at:after].partition(b"\n")[0])
            line = block[start:end]
            if _shows(line, sign) and not any(_shows(line, other) for other in failure.unless):
                yield start, end
                break


def _shows(line: bytes, sign: str) -> bool:
    for part in _parts(sign):
        _, found, line = line.partition(part)
        if not found:
            return False
    return True


@cache
def _parts(sign: str) -> list[bytes]:
    return sign.encode().lower().split(b"*")
