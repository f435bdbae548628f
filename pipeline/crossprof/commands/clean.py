"""`clean`: prune what crossprof made, here and on boards. Results are never removed."""

from typing import Annotated

from crossprof.commands.options import Boards, ConfigFile, Option, StoreFolder
from crossprof.model.events import Notify
from crossprof.model.findings import Failure, Finding, Status, UsageError
from crossprof.report.document import Document


def clean(
    notify: Notify,
    board: Boards = (),
    keep: Annotated[
        int, Option("Keep the raw reports and binaries of this many experiments. Default: 3.")
    ] = 3,
    images: Annotated[
        bool, Option("Also remove every project's volumes, the images and the downloads.")
    ] = False,
    config: ConfigFile = None,
    store: StoreFolder = None,
) -> Document:
    """Prune raw reports, builds and uploads, here and on the boards. Results stay."""
    from rich.text import Text

    from crossprof.model.config import load
    from crossprof.store import Store
    from crossprof.workflows import clean as pruning

    if keep < 0:
        raise UsageError("bad-usage", "--keep cannot be negative.", "Give 0 or more.", stage="configure")
    project = load(config, required=False)
    boards = {name: project.config.board(name) for name in board or project.config.boards}
    done = {
        "store": pruning.prune_store(Store(project.store_folder(store)), keep),
        "docker": pruning.prune_engine(project, everything=images),
    }
    findings: list[Finding] = []
    statuses = []
    for name, settings in boards.items():
        try:
            done[f"board {name}"] = pruning.prune_board(settings, notify)
        except Failure as failure:
            findings += [finding.at(board=name) for finding in failure.findings]
            statuses.append(failure.status)
    summary = "\n".join(f"{place}: {what}" for place, what in done.items())
    return Document(findings, Status.worst(statuses), views={"table": lambda: Text(summary)})
