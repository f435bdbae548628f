"""`doctor`: everything that would stop or spoil a run, here and on the boards."""

import shlex
from typing import TYPE_CHECKING, Annotated, Any

from crossprof.commands.options import Argument, ConfigFile
from crossprof.model.events import Notify
from crossprof.model.findings import Status
from crossprof.report.document import Document

if TYPE_CHECKING:
    from rich.console import RenderableType

    from crossprof.workflows.doctor import BoardDiagnosis, MachineDiagnosis

_SUDO = {
    "root": "not needed: the user is root",
    "free": "needs no password",
    "password": "needs a password",
    "denied": "not allowed",
}


def doctor(
    notify: Notify,
    board: Annotated[str | None, Argument("Check only this board. Without a configuration, a host.")] = None,
    config: ConfigFile = None,
) -> Document:
    """Check this machine and the boards, and list every problem with its fix."""
    from multiprocessing.pool import ThreadPool  # whose threads, unlike an executor's, let Ctrl-C exit

    from crossprof.model.config import Board, Config
    from crossprof.workflows.doctor import check_board, check_machine

    machine = check_machine(config)
    settings = machine.project.config if machine.project else Config()
    boards = {} if board else settings.boards
    with machine.check():
        if board and machine.project:
            boards = {board: settings.board(board)}
        elif board and machine.status != Status.USAGE:
            boards = {board: Board(host=board)}
    with ThreadPool(max(len(boards), 1)) as pool:
        results = pool.map(lambda it: check_board(it, settings, notify), boards.values(), chunksize=1)
    checked = dict(zip(boards, results, strict=True))

    findings = [*machine.findings, *(it.at(board=name) for name in checked for it in checked[name].findings)]
    status = Status.worst(it.status for it in (machine, *results))
    fields = {
        "ok": status == Status.OK,
        "boards": [{"board": name, "host": boards[name].host, **_fields(checked[name])} for name in boards],
    }
    sections = {"This machine": _machine_rows(machine)}
    sections |= {
        f"Board {name}": [("host", boards[name].host), *_board_rows(checked[name])] for name in boards
    }
    fit = [boards[name].host for name in boards if checked[name].status == Status.OK]
    demo = f"crossprof demo --host {shlex.quote(fit[0]) if fit else 'HOST'}" if fit or not boards else None
    return Document(findings, status, fields, {"table": lambda: _view(sections, demo, healthy=not findings)})


def _fields(diagnosis: "BoardDiagnosis") -> dict[str, Any]:
    from crossprof.model.board_facts import BoardFacts

    found = diagnosis.survey
    platform = found.platform if isinstance(found, BoardFacts) else None
    plain = ("machine_id", "model", "l4t", "cuda", "sudo", "workdir", "free_bytes", "holder")
    return {
        "ok": diagnosis.status == Status.OK,
        "module": platform and platform.module and platform.module.name,
        "jetpack": platform and platform.release and platform.release.jetpack,
        "sm": platform and f"sm_{platform.sm}",
        **{name: found and getattr(found, name) for name in plain},
        "profiler": diagnosis.profiler and diagnosis.profiler.path,
        "profilers": [
            {"tool": it.tool, "version": it.version, "path": it.path, "problem": it.problem}
            for it in (found.profilers if found else ())
        ],
    }


def _machine_rows(diagnosis: "MachineDiagnosis") -> list[tuple[str, str]]:
    from rich.filesize import decimal

    return [
        ("project", str(diagnosis.project.folder) if diagnosis.project else "none"),
        ("Docker", f"answers at {diagnosis.docker}" if diagnosis.docker else "does not answer"),
        ("ssh", diagnosis.ssh or "missing"),
        ("git", diagnosis.git or "missing"),
        ("disk", f"{decimal(diagnosis.free_bytes)} free"),
    ]


def _board_rows(diagnosis: "BoardDiagnosis") -> list[tuple[str, str]]:
    from rich.filesize import decimal

    from crossprof.model.board_facts import BoardFacts

    if (found := diagnosis.survey) is None:
        return [("platform", "could not be asked")]
    rows = [
        ("platform", str(found.platform) if isinstance(found, BoardFacts) else "not recognised"),
        ("CUDA", f"{found.cuda or 'a toolkit'} in {found.cuda_home}" if found.cuda_home else "no toolkit"),
    ]
    for it in found.profilers:
        chosen = diagnosis.profiler and diagnosis.profiler.path == it.path
        remark = " (does not run)" if it.problem else " (chosen)" if chosen else ""
        rows += [(it.tool, f"{it.version or 'unknown version'}{remark}"), ("", it.path)]
    rows += [("sudo", _SUDO[found.sudo]), ("workdir", f"{found.workdir}, {decimal(found.free_bytes)} free")]
    now = diagnosis.conditions
    state = [
        now.power_mode and f"power mode {now.power_mode}",
        {True: "clocks locked", False: "clocks not locked", None: None}[now.clocks_locked],
        now.temperature_c and f"{now.temperature_c:.0f} °C",
        f"held by {found.holder}" if found.holder else "not held",
    ]
    return [*rows, ("now", ", ".join(str(part) for part in state if part))]


def _view(sections: dict[str, list[tuple[str, str]]], demo: str | None, *, healthy: bool) -> "RenderableType":
    """Lines are never wrapped, so that paths can be copied."""
    from rich.segment import Segment, Segments
    from rich.style import Style

    from crossprof.report.content.sections import printable

    lines = []
    for title, rows in sections.items():
        lines.append(Segment(f"{printable(title)}\n", Style(bold=True)))
        lines += [Segment(f"  {label:10}{printable(text)}\n") for label, text in rows]
        lines.append(Segment.line())
    if healthy:
        lines.append(Segment("No problems found.\n", Style(color="green")))
    if demo:
        lines.append(
            Segment("To test the set-up apart from your project, first run the example on the board:\n")
        )
        lines.append(Segment(f"  {printable(demo)}\n"))
    return Segments(lines if healthy or demo else lines[:-1])
