"""Passes a script, its input and its output over the three streams of a waiting shell."""

import io
import queue
import threading
from collections.abc import Callable, Iterator
from contextlib import suppress
from functools import partial
from itertools import chain
from typing import IO, Protocol

from crossprof.board.link.protocol import Completed
from crossprof.model.findings import BoardError

_CHUNK = 128 * 1024
_MARK = "crossprof-output-starts-here"

# The waiting shell runs this. The script comes on standard input, ahead of its own input, so it has no limit
# of length and shows in no process list. Empty lines before it are answers that the login did not need.
READER = (
    f"cd; echo {_MARK}; echo {_MARK} >&2; "
    'until [ -n "$size" ]; do read -r size || exit; done; '
    'eval "$(dd bs="$size" count=1 iflag=fullblock 2>/dev/null)"'
)
# This command starts it. Variables such as TAR_OPTIONS, CDPATH and BLOCK_SIZE change what the base tools
# do, so it keeps only HOME, PATH and sshd's record of the connection. csh and fish pass these words on
# unchanged as long as they hold no single quote, backslash, newline or exclamation mark.
START = (
    "/bin/sh",
    "-c",
    'exec /usr/bin/env -i HOME="$HOME" PATH="$PATH:/usr/bin:/bin" LC_ALL=C '
    'SSH_CONNECTION="$SSH_CONNECTION" /bin/sh -c "$0"',
    READER,
)
_LOGIN_S = 30


class Shell(Protocol):
    """A process that runs READER. Every call may block until the process is ended from outside."""

    def sendall(self, data: bytes, /) -> None: ...
    def shutdown_write(self) -> None: ...
    def recv(self, size: int, /) -> bytes: ...
    def recv_stderr(self, size: int, /) -> bytes: ...
    def recv_exit_status(self) -> int: ...


class Silence(Exception):
    """No byte moved for this long. `login` is what the login had said, if our shell had not yet started."""

    def __init__(self, seconds: float, login: str | None = None) -> None:
        self.seconds = seconds
        self.login = login


class NoShell(BoardError):
    """The login ended, or waits, without running our command."""

    def __init__(self, how: str, said: str | None) -> None:
        super().__init__(
            "no-shell",
            f"The login works, but {how}. It said: {said or 'nothing'}",
            "Make `ssh HOST true` work unattended. If ~/.bashrc on the board asks a question or starts "
            "another shell, begin it with the line `case $- in *i*) ;; *) return ;; esac`. Other shells read "
            "~/.zshenv or ~/.cshrc. Otherwise look for an expired password or a forced command.",
        )


def in_background(work: Callable[[], object]) -> None:
    """Do the work in a daemon thread.

    A call may block for ever on a dead network, and must not hold up the program's exit.
    """
    threading.Thread(target=work, daemon=True).start()


class _Output:
    """Passes on what follows the mark. What precedes it was printed by the login."""

    def __init__(self, sink: IO[bytes]) -> None:
        self._sink = sink
        self.login = b""
        self.started = False
        self.settled = threading.Event()  # The shell has started, or never will.

    def copy(self, read: Callable[[int], bytes]) -> Iterator[None]:
        """Copy a stream to the sink until it ends, and yield after each chunk."""
        while chunk := read(8 * _CHUNK):
            if not self.started:
                self.login, mark, chunk = (self.login[-_CHUNK:] + chunk).partition(f"{_MARK}\n".encode())
                self.started = bool(mark)
            if self.started:
                self.settled.set()
                self._sink.write(chunk)
                yield
        self.settled.set()


def _feed(shell: Shell, script: str, stdin: IO[bytes], output: _Output) -> Iterator[None]:
    """Send the script and then its input, and yield after each chunk."""
    # A start-up file that reads its input must get no part of the script, or of a password.
    output.settled.wait()
    if not output.started:
        return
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


def _pump(awaited: list[Iterator[None]], other: Iterator[None], timeout: Callable[[], float]) -> None:
    """Run each iterator in a thread until the awaited ones end.

    Raise queue.Empty if none takes a step in time.
    """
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
            event = events.get(timeout=timeout())
            if isinstance(event, Exception):
                raise event
            awaited = [steps for steps in awaited if steps is not event]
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

    def patience() -> float:
        return timeout if output.started else min(timeout, _LOGIN_S)

    def said() -> str:
        return (output.login + error_output.login).decode(errors="replace").strip()[-1000:]

    source = io.BytesIO(stdin) if isinstance(stdin, bytes) else stdin
    feeding = _feed(shell, script, source, output)
    try:
        _pump([output_and_exit(), error_output.copy(shell.recv_stderr)], feeding, patience)
    except queue.Empty:
        raise Silence(patience(), None if output.started else said()) from None
    finally:
        output.settled.set()
    if not output.started:
        raise NoShell("it runs no commands", said())
    return Completed(
        shell.recv_exit_status(),
        captured.getvalue().decode(errors="replace"),
        errors.getvalue().decode(errors="replace"),
    )
