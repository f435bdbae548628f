"""The verifier's answer on a terminal."""

from rich import box
from rich.console import Group, RenderableType
from rich.table import Column, Table
from rich.text import Text

from crossprof.verify import Verification


def verification_view(verification: Verification) -> RenderableType:
    table = Table(
        Column("File", overflow="fold"), "Machine", "SASS", "PTX", box=box.SIMPLE_HEAD, show_edge=False
    )
    for file in verification.files:
        cells = (
            file.path.encode(errors="replace").decode(),
            file.machine,
            " ".join(file.sass),
            " ".join(file.ptx),
        )
        table.add_row(*(Text(cell or "-") for cell in cells))
    answer = (
        Text("Nothing stops it from running", "green") if verification.ok else Text("It will not run", "red")
    )
    answer.append(f" on {verification.platform}.")
    return Group(table, "", answer) if verification.files else answer
