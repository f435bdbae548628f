"""The `init` command writes a first configuration, from the board and a first build of the project."""

from pathlib import Path
from typing import Annotated

from crossprof.commands.options import Argument
from crossprof.model.events import Notify
from crossprof.report.document import Document


def init(
    notify: Notify,
    host: Annotated[str, Argument("The board, as you would give it to ssh, or `local`.")],
) -> Document:
    """Probe a board, build once, and write a short, commented crossprof.toml in this folder."""
    from rich.text import Text

    from crossprof.workflows.init.configuration import write_configuration

    written = write_configuration(Path.cwd(), host, notify)
    summary = f"Wrote {written.path.name}:\n\n{written.text}\nCheck `run`, then try `crossprof profile`."
    fields = {"path": str(written.path), "board": written.board}
    return Document(written.findings, fields=fields, views={"table": lambda: Text(summary)})
