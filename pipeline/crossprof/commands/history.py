from collections.abc import Sequence
from typing import Annotated

from crossprof.commands.options import ConfigFile, Option, StoreFolder
from crossprof.model.events import Notify
from crossprof.model.findings import Finding, UsageError
from crossprof.report.document import Document

FORMATS = ("csv", "markdown", "html")


def history(
    notify: Notify,
    board: Annotated[Sequence[str], Option("Only this board. Repeats.")] = (),
    row: Annotated[Sequence[str], Option("Only rows whose name matches this pattern. Repeats.")] = (),
    last: Annotated[int | None, Option("Only the newest so many experiments.")] = None,
    store: StoreFolder = None,
    config: ConfigFile = None,
) -> Document:
    """List the stored experiments, and show each row's trend."""
    import polars as pl

    from crossprof.analysis.trends import tracks
    from crossprof.model.config import load
    from crossprof.report import views
    from crossprof.report.content import history as report
    from crossprof.report.content import records
    from crossprof.store import Store

    if last is not None and last < 1:
        raise UsageError("bad-usage", "--last must be 1 or more.", "See --help.", stage="configure")
    if store and not store.is_dir():
        raise UsageError("bad-usage", f"There is no folder {store}.", "Check --store.", stage="configure")
    stored = Store(store or load(config, required=False).store_folder())
    every = stored.experiments()
    chosen = [each for each in every if not board or each.heading.boards.keys() & board][-(last or 0) :]
    if unknown := set(board).difference(*(each.heading.boards for each in every)):
        message = f"No stored experiment has a board {min(unknown)!r}."
        raise UsageError("unknown-board", message, "Leave out --board to list them all.", stage="configure")
    manifests, digests = [each.heading for each in chosen], stored.digests(chosen)
    found = tracks(manifests, digests.filter(pl.col("board").is_in(board)) if board else digests, row)
    findings = list(stored.findings)
    if row and found and not any(track.trends for track in found):
        findings.append(
            Finding("unknown-row", "warning", "No row matches --row.", "Try a pattern such as '*blur*'.")
        )

    def html() -> str:
        from crossprof.report.formats.html import history_page

        return history_page(manifests, found, findings)

    return Document(
        findings,
        fields={"experiments": report.experiment_records(manifests), "trends": report.track_records(found)},
        views={
            **views.text_views(lambda: report.sections(manifests, found), findings),
            "csv": lambda: records.as_csv(report.point_records(found)),
            "html": html,
        },
    )
