"""`init`: a first configuration, from a look at the project and the board."""

import json
import re
from contextlib import closing
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

from crossprof.commands.options import Argument
from crossprof.events import Notify, Progress
from crossprof.findings import Finding, UsageError
from crossprof.report.document import Document

if TYPE_CHECKING:
    from crossprof.board.probe import Facts

_MOST_LISTED = 5


def init(
    notify: Notify,
    host: Annotated[str, Argument("The board, as you would give it to ssh, or `local`.")],
) -> Document:
    """Probe a board and write a short, commented crossprof.toml in this folder."""
    from dataclasses import replace

    from rich.text import Text

    from crossprof import config
    from crossprof.board.connect import connect
    from crossprof.board.probe import probe
    from crossprof.experiment.checkup import fitness

    path = Path.cwd() / config.FILE_NAME
    settings = config.Board.checked({"host": host}, "the command line")
    if path.is_symlink() or path.exists():
        raise UsageError(
            "configuration-exists",
            f"{path} exists, and is left as it is.",
            "Remove it to start again, or add the board to it:\n"
            f"  [boards.{_board_name(host, 'second')}]\n  host = {_toml(host)}",
            stage="configure",
        )
    notify(Progress("probe", f"Asking {host} what it is"))
    with closing(connect(host, notify)) as link:
        facts = probe(link, settings)
        name = _board_name(host, facts.platform.module.name if facts.platform.module else "gpu")
        app, advice = _project_lines(path.parent, host, facts)
        text = "\n".join([*app, "", *_board_lines(name, host, facts), "", *_BUILDS, ""])
        try:
            with path.open("x", encoding="utf-8", errors="replace") as file:
                file.write(text)
        except OSError as error:
            fix = "Run init in a folder of your project that you may write to."
            raise UsageError("cannot-write", f"Cannot write {path}: {error.strerror}", fix) from error
        written = config.load(path).config
        problems = fitness(link, facts, written.board(name), written)
    # The file is right whatever the board lacks, so that is no failure of this command's.
    advice += [replace(it, severity="warning") if it.severity == "error" else it for it in problems]
    summary = f"Wrote {config.FILE_NAME}:\n\n{text}\nCheck `run`, then try `crossprof profile`."
    return Document(advice, fields={"path": str(path), "board": name}, views={"table": lambda: Text(summary)})


_BUILDS = (
    "# Compare with `crossprof profile --against main`, or name the builds here:",
    "# [builds.base]",
    "# [builds.tiled]",
    "# defines = { TILE = 32 }",
)


def _toml(text: str) -> str:
    """JSON's strings are TOML's, but for one control character. They are safe in a comment too."""
    return json.dumps(text, ensure_ascii=False).replace("\x7f", "\\u007f")


def _board_name(host: str, otherwise: str) -> str:
    """The host's first label, unless it is a mere address."""
    label = re.match(r"[A-Za-z][A-Za-z0-9_-]*(?=$|\.|:\d+$)", host.removeprefix("ssh://").rpartition("@")[2])
    return label[0] if label else otherwise


def _project_lines(root: Path, host: str, facts: "Facts") -> tuple[list[str], list[Finding]]:
    from crossprof.board.local import LOCAL
    from crossprof.build.programs import programs, source_folders

    sources = source_folders(root)
    found = [f"./{path}" for path in programs(sources[0], facts.platform.machine)] if sources else []
    advice, build = [], []
    if not sources:
        build += [
            '# command = ["./build.sh"]  # what builds it, using $CXX and $NVCC',
            '# prebuilt = "dist"  # or a folder to ship as it is',
        ]
        message = f"There is no CMakeLists.txt or Makefile in {root}, or just below it."
        advice.append(
            Finding("no-build-system", "warning", message, "Under [build], set `command` or `prebuilt`.")
        )
    elif sources != [root]:
        folders = [folder.relative_to(root).as_posix() for folder in sources]
        build.append(f"source = {_toml(folders[0])}{_others(folders)}")
    if host == LOCAL and facts.cuda_home and Path(facts.cuda_home, "bin", "nvcc").exists():
        build.append('toolchain = "host"  # this machine\'s own compilers, with no container')
    if not found:
        fix = "Set `run` under [app]. `crossprof build` lists the files that are shipped."
        advice.append(Finding("no-program", "warning", "crossprof cannot tell which program to run.", fix))
    app = [
        "[app]",
        "# The program and its arguments, relative to the folder that is shipped.",
        f"run = [{_toml(found[0])}]{_others(found)}" if found else '# run = ["./program", "--frames", "200"]',
        '# files = ["data/*.bin"]  # data to ship with it',
        '# frame = "frame"  # an NVTX range or a kernel that comes once a frame',
    ]
    return app + (["", "[build]", *build] if build else []), advice


def _others(choices: list[str]) -> str:
    listed = [_toml(choice) for choice in choices[1:_MOST_LISTED]] + ["..."] * (len(choices) > _MOST_LISTED)
    return f"  # or {', '.join(listed)}" if listed else ""


def _board_lines(name: str, host: str, facts: "Facts") -> list[str]:
    lines = [f"[boards.{name}]  # {facts.platform}", f"host = {_toml(host)}"]
    if facts.jetson_clocks and facts.sudo != "denied":
        lines.append("lock_clocks = true  # steadier timings; restored afterwards")
    elif facts.jetson_clocks:
        lines.append("# lock_clocks = true  # steadier timings, but it needs sudo")
    return [
        *lines,
        f'# workdir = "/mnt/ssd"  # the default, ~/.cache, has {facts.free_bytes / 1e9:.0f} GB free',
    ]
