"""How a script, its input and its output travel over the three streams of a waiting shell."""

import io
import queue
import threading
from collections.abc import Callable, Iterator
from contextlib import suppress
from functools import partial
from itertools import chain
from typing import IO, Protocol

from crossprof.board.link import Completed
from crossprof.findings import BoardError

_CHUNK = 128 * 1024
_MARK = "crossprof-output-starts-here"

# What the waiting shell runs. The script comes on standard input, ahead of its own input, so it has no limit
# of length and shows in no process list. csh and fish pass this line on unchanged as long as it holds no
# single quote, backslash, newline or exclamation mark.
READER = (
    f"cd; export LC_ALL=C; echo {_MARK}; echo {_MARK} >&2; read -r size && "
    'eval "$(dd bs="$size" count=1 iflag=fullblock 2>/dev/null)"'
)


class Shell(Protocol):
    """A process that runs READER. Every call may block until the process is ended from outside."""

    def sendall(self, data: bytes, /) -> None: ...
    def shutdown_write(self) -> None: ...
    def recv(self, size: int, /) -> bytes: ...
    def recv_stderr(self, size: int, /) -> bytes: ...
    def recv_exit_status(self) -> int: ...


class Silence(Exception):
    """No byte moved for the whole timeout."""


class NoShell(BoardError):
    """The login ended without running our command."""


def in_background(work: Callable[[], object]) -> None:
    """For calls that may block for ever on a dead network, and so must not hold up the program's exit."""
    threading.Thread(target=work, daemon=True).start()


class _Output:
    """Passes on what follows the mark. What precedes it is the login's own talk."""

    def __init__(self, sink: IO[bytes]) -> None:
        self._sink = sink
        self.login = b""
        self.started = False

    def copy(self, read: Callable[[int], bytes]) -> Iterator[None]:
        while chunk := read(8 * _CHUNK):
            if not self.started:
                self.login, mark, chunk = (self.login[-_CHUNK:] + chunk).partition(f"{_MARK}\n".encode())
                self.started = bool(mark)
            self._sink.write(chunk)
            yield


def _feed(shell: Shell, script: str, stdin: IO[bytes]) -> Iterator[None]:
    # The braces make a script that was cut off in transit a syntax error, of which nothing runs.
    text = f"{{ unset size; {script}\n}}".encode(errors="surrogateescape")
    for chunk in chain([b"%d\n%b" % (len(text), text)], iter(partial(stdin.read, _CHUNK), b"")):
        try:
            shell.sendall(chunk)
        except (OSError, EOFError):  # A script need not read all of its input.
            return
        yield
    with suppress(OSError, EOFError):
        shell.shutdown_write()


def _pump(awaited: list[Iterator[None]], other: Iterator[None], timeout: float) -> None:
    """Run each in a thread, until the awaited ones end. A step of any of them shows that bytes move."""
    events: queue.SimpleQueue[Iterator[None] | Exception | None] = queue.SimpleQueue()
    over = threading.Event()

    def drive(steps: Iterator[None]) -> None:
        try:
            for _ in steps:
                if over.is_set():  # The streams are the caller's again.
                    return
                events.put(None)
            events.put(steps)
        except Exception as error:
            events.put(error)

    try:
        for steps in (other, *awaited):
            in_background(partial(drive, steps))
        while awaited:
            event = events.get(timeout=timeout)
            if isinstance(event, Exception):
                raise event
            awaited = [steps for steps in awaited if steps is not event]
    except queue.Empty:
        raise Silence from None
    finally:
        over.set()


def exchange(
    shell: Shell, script: str, stdin: bytes | IO[bytes], stdout: IO[bytes] | None, timeout: float
) -> Completed:
    """Have the shell run the script. The caller ends the shell afterwards, which frees the threads."""
    captured, errors = io.BytesIO(), io.BytesIO()
    output, error_output = _Output(captured if stdout is None else stdout), _Output(errors)

    def output_and_exit() -> Iterator[None]:
        yield from output.copy(shell.recv)
        shell.recv_exit_status()

    source = io.BytesIO(stdin) if isinstance(stdin, bytes) else stdin
    _pump([output_and_exit(), error_output.copy(shell.recv_stderr)], _feed(shell, script, source), timeout)
    if not output.started:
        said = (output.login + error_output.login).decode(errors="replace").strip()[-1000:]
        raise NoShell(
            "no-shell",
            f"The login works, but it runs no commands. It said: {said or 'nothing'}",
            "Make `ssh HOST true` work: look for an expired password, a forced command, or a start-up file "
            "that replaces the shell.",
        )
    return Completed(
        shell.recv_exit_status(),
        captured.getvalue().decode(errors="replace"),
        errors.getvalue().decode(errors="replace"),
    )
