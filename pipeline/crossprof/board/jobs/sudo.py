"""Obtains the password for sudo on a board. The password travels only on standard input."""

import os
import threading

from crossprof.board.link.protocol import Link
from crossprof.model.board_facts import MachineFacts
from crossprof.model.events import Notify, Question
from crossprof.model.findings import BoardError

PASSWORD_VARIABLE = "CROSSPROF_SUDO_PASSWORD"
_TRIES = 3

# Passwords are kept by machine and user, so that one run of crossprof asks once.
_accepted: dict[tuple[str, str], str] = {}
_asking = threading.Lock()


def command(password: str | None) -> str:
    """Return the shell words that run a command as root, with any password as the first line of its input.

    The system's sudo goes before one in the user's own folders, and -k leaves no ticket for others to use.
    """
    options = "-n" if password is None else "-S -p ''"
    return f"PATH=/usr/bin:/bin:$PATH sudo -k {options}"


def password(link: Link, facts: MachineFacts, notify: Notify) -> str | None:
    """Return a password that sudo has accepted, or None if it needs none."""
    if facts.sudo in ("root", "free"):
        return None
    # The probe judges by sudo's wording, so a password that was given is tried all the same.
    if facts.sudo == "denied" and not os.environ.get(PASSWORD_VARIABLE):
        raise _denied(link, facts)
    with _asking:
        account = facts.machine_id, facts.user
        if account not in _accepted:
            _accepted[account] = _obtain(link, facts, notify)
        return _accepted[account]


def _obtain(link: Link, facts: MachineFacts, notify: Notify) -> str:
    """Take the password from the environment, or ask the user for it, and try it on the board."""
    who = f"{facts.user} on {link.host}"
    fix = f"Set {PASSWORD_VARIABLE} to the password of {who}, or run crossprof on a terminal to be asked."
    given = os.environ.get(PASSWORD_VARIABLE)
    for attempt in range(1 if given else _TRIES):
        question = f"{'Sorry, try again. ' if attempt else ''}Password for sudo of {who}:"
        if (answer := given or notify(Question(question, secret=True))) is None:
            message = f"sudo wants the password of {who}, and nobody can be asked."
            raise BoardError("sudo-needs-password", message, fix, stage="probe")
        answer = answer.split("\n")[0]
        done = link.run(
            f"{command(answer)} /bin/sh -c :", stdin=f"{answer}\n".encode(errors="surrogateescape")
        )
        if done.status == 0:
            return answer
        if facts.sudo == "denied" or "not allowed" in done.stderr or "sudoers" in done.stderr:
            raise _denied(link, facts)
    source = f" in {PASSWORD_VARIABLE}" if given else ""
    raise BoardError(
        "sudo-wrong-password", f"sudo refused the password{source} for {who}.", fix, stage="probe"
    )


def _denied(link: Link, facts: MachineFacts) -> BoardError:
    return BoardError(
        "sudo-denied",
        f"{facts.user} may not run a shell through sudo on {link.host}.",
        f"Have its administrator run `sudo usermod -aG sudo {facts.user}` there. A list of allowed commands "
        "is not enough, since a profiler can run any program.",
        stage="probe",
    )
