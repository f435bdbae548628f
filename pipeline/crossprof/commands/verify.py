"""`verify`: will these files run there?"""

from collections.abc import Sequence
from contextlib import closing
from pathlib import Path
from typing import Annotated

from crossprof.commands.options import Allow, Argument, ConfigFile, Jetpack, Module, Option
from crossprof.model import platforms
from crossprof.model.events import Notify
from crossprof.model.findings import Status, UsageError
from crossprof.report.document import Document


def verify(
    notify: Notify,
    path: Annotated[Sequence[Path], Argument("A program, a shared library, or a folder of them.")],
    board: Annotated[str | None, Option("Judge by this configured board's own libraries.")] = None,
    module: Module = None,
    jetpack: Jetpack = None,
    allow: Allow = (),
    config: ConfigFile = None,
) -> Document:
    """Tell whether programs and libraries will run on a board, or on --module with --jetpack."""
    from crossprof import verify as verifier
    from crossprof.report.console.verification import verification_view

    verifier.allowed_codes(allow)  # A misspelling should not wait for a connection.
    if module and jetpack and not board:
        platform = platforms.jetson(module, jetpack)
        verification = verifier.verify(path, platform, allow=allow)
        findings = [*platform.findings, *verification.findings]
    elif board and not (module or jetpack):
        from crossprof.board.link.connect import connect
        from crossprof.board.probe.facts import probe
        from crossprof.board.probe.libraries import BoardLibraries
        from crossprof.model.config import load

        settings = load(config).config
        with closing(connect(settings.board(board).host, notify)) as link:
            facts = probe(link, settings.board(board))
            libraries = BoardLibraries(link, settings.library_path(board))
            verification = verifier.verify(
                path, facts.platform, libraries=libraries, allow=[*allow, *settings.build.allow]
            )
        findings = [finding.at(board=board) for finding in (*facts.findings, *verification.findings)]
    else:
        fix = "Name a configured board with --board, or give both --module and --jetpack."
        raise UsageError("bad-usage", "It is not clear what to verify for.", fix, stage="configure")
    status = Status.OK if verification.ok else Status.WILL_NOT_RUN
    return Document(
        findings, status, verification.fields(), {"table": lambda: verification_view(verification)}
    )
