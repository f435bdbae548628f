"""Runs a command for either front end: the one place that handles failures and writes results."""

import atexit
import gc
import os
import signal
import sys
import traceback
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from io import StringIO, TextIOWrapper
from pathlib import Path
from typing import IO, Any

from crossprof.commands.registry import Command
from crossprof.findings import Failure, Finding, Status, UsageError
from crossprof.report.document import Document, Format
from crossprof.report.progress import ProgressDisplay


def execute(command: Command, given: Mapping[str, Any]) -> Status:
    atexit.register(gc.freeze)  # else the last collection walks every library, for a quarter of a second
    format: Format = "json" if str(given.get("format")).lower() == "json" else "table"
    output = None
    try:
        values: dict[str, Any] = {each.name: each.parse(given.get(each.name)) for each in command.parameters}
        format, output = values.pop("format"), _writable(values.pop("output"))
        del values["debug"]
        with _stop_signals_interrupt(), ProgressDisplay(sys.stderr) as notify:
            document = command.function(notify, **values)
        _write(document, format, output)
    except BrokenPipeError:  # the reader, `head` perhaps, has seen enough
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        return Status.OK
    except (Exception, KeyboardInterrupt) as error:
        if given.get("debug"):
            traceback.print_exc()
        document = _failed(error)
        _write(document, format, None if isinstance(error, OSError) else output)
    return document.status


def _failed(error: BaseException) -> Document:
    match error:
        case Failure():
            return Document(error.findings, error.status)
        case KeyboardInterrupt():
            return Document([Finding("interrupted", "error", "Interrupted.")], Status.INTERRUPTED)
        case OSError(errno=int()):
            fix = "Check the free space and the permissions on this machine."
            return Document([Finding("file-error", "error", str(error), fix)], Status.USAGE)
    fix = "This is a bug in crossprof. Please report it, with the traceback that --debug shows."
    return Document([Finding("internal-error", "error", f"{type(error).__name__}: {error}", fix)], Status.BUG)


def _writable(output: str | None) -> Path | None:
    """Refuse a hopeless --output now, not after an hour of measuring."""
    if output is None:
        return None
    path = Path(output)
    if path.is_dir() or not os.access(path if path.exists() else path.parent, os.W_OK):
        fix = "Give --output a file in a folder that exists and is writable."
        raise UsageError("bad-usage", f"Cannot write {path}.", fix, stage="configure")
    return path


@contextmanager
def _stop_signals_interrupt() -> Iterator[None]:
    """A cancelled CI job or a closed terminal cleans up as Ctrl-C does. `nohup` still holds."""
    stops = [getattr(signal, name) for name in ("SIGTERM", "SIGHUP") if hasattr(signal, name)]
    fatal = [number for number in stops if signal.getsignal(number) is signal.SIG_DFL]
    for number in fatal:
        signal.signal(number, signal.default_int_handler)
    try:
        yield
    finally:
        for number in fatal:
            signal.signal(number, signal.SIG_DFL)


def _write(document: Document, format: Format, output: Path | None) -> None:
    """A failure with no result goes to standard error, and leaves an earlier report in place."""
    view = document.views.get(format)
    if isinstance(sys.stdout, TextIOWrapper):  # a table is for the terminal, and the rest are files
        sys.stdout.reconfigure(encoding=None if format == "table" else "utf-8", errors="replace")
    if format == "json":
        text = document.json()
    elif format != "table":
        _print(Document(document.findings), sys.stderr)
        text = str(view()) if view else ""
    elif output and view:
        _print(document, buffer := StringIO())
        text = buffer.getvalue()
    else:
        _print(document, sys.stdout if view or document.status is Status.OK else sys.stderr)
        return
    if not output:
        sys.stdout.write(text)
        sys.stdout.flush()
    elif text:
        output.write_text(text, encoding="utf-8", errors="replace", newline="")


def _print(document: Document, stream: IO[str]) -> None:
    from rich.console import Console

    from crossprof.report.findings import render

    console = Console(file=stream, markup=False, emoji=False, highlight=False)
    if view := document.views.get("table"):
        console.print(view())
        if document.findings:
            console.print()
    if document.findings:
        console.print(render(document.findings), crop=False)
