"""An experiment's plan, for --dry-run."""

import shlex

from rich import box
from rich.console import Group, RenderableType
from rich.table import Table
from rich.text import Text

from crossprof.config import Variant
from crossprof.manifest import Manifest
from crossprof.report.document import Document


def plan_document(plan: Manifest) -> Document:
    results = [cell.model_dump(include={"board", "build", "status"}) for cell in plan.cells]
    fields = {"id": None, "results": results, "rows": [], "comparison": [], "rounds": plan.planned_rounds}
    return Document(fields=fields, views={"table": lambda: _view(plan)})


def _view(plan: Manifest) -> RenderableType:
    table = Table("build", "source", "changes", box=box.SIMPLE_HEAD, show_edge=False, pad_edge=False)
    stored = {cell.build for cell in plan.cells if cell.built}
    for name, variant in plan.builds.items():
        source = "stored binary" if name in stored else (variant.ref or "")[:12] or "working tree"
        table.add_row(Text(name), source, Text(_changes(variant)))
    lines = [f"Program: {shlex.join(plan.program)}", f"Profiler: {plan.profile.profiler}"]
    for board, record in plan.boards.items():
        left = plan.planned_rounds - sum(each.board == board for each in plan.rounds)
        runs = (left + 1) * len(plan.builds) if left else 0
        lines.append(f"Board {board} ({record.host}): rounds {left}, runs {runs} with the warm-up")
    return Group(table, Text("\n" + "\n".join(lines)))


def _changes(variant: Variant) -> str:
    parts = {
        "defines": [f"{name}={value}" for name, value in variant.defines.items()],
        "cmake": [f"{name}={value}" for name, value in variant.cmake.items()],
        "flags": variant.flags,
        "args": variant.args,
    }
    return "; ".join(f"{title} {shlex.join(words)}" for title, words in parts.items() if words)
