"""Caches what `prepare` makes on a board, such as a TensorRT engine, and shares it between builds."""

import io
import json
import os
from collections.abc import Callable, Sequence
from pathlib import PurePosixPath
from shlex import join, quote
from typing import NamedTuple

from crossprof import cache
from crossprof.board.deploy import content_store, prepare_key
from crossprof.board.deploy.layout import Layout
from crossprof.board.jobs.lease import Lease
from crossprof.model.config import Prepare
from crossprof.model.findings import BoardError, CaptureError

_FOLDER = "folder"


class MissingOutputs(CaptureError):
    """The step succeeded, but did not make all that it declares."""


class _Output(NamedTuple):
    sha256: str  # or _FOLDER
    mode: str
    path: str


def check_inputs(step: Prepare, layout: Layout) -> None:
    """Raise a UsageError if a declared input is not shipped."""
    prepare_key.declared_inputs(step, layout)


class Preparer:
    """Gives the builds of one experiment their outputs, on a leased board.

    Builds that differ only in their binaries share the outputs made for the first of them, because two
    engines from one model differ. `context` names the project and the board's state.
    """

    def __init__(self, lease: Lease, step: Prepare, context: Sequence[str | None]) -> None:
        self._lease = lease
        self._step = step
        self._context = context
        self._shared: dict[str, str] = {}  # This maps a sharing key to the first such build's entry.

    def prepare(self, layout: Layout, run: Callable[[], object]) -> dict[str, str]:
        """Put the outputs in a build's folder, calling `run` if they must be made. Return their hashes."""
        keys = prepare_key.keys(self._step, layout)
        if not self._step.outputs:
            run()
            return {}
        outputs = self._restore(self._shared[keys.sharing], layout) if keys.sharing in self._shared else None
        if outputs is None:
            key = cache.digest(keys.caching, self._context, self._board_programs(layout))
            entry = f"store/prepared/{key}"
            outputs = self._restore(entry, layout) or self._make(entry, layout, run)
            self._shared[keys.sharing] = entry
        return {output.path: output.sha256 for output in outputs if output.sha256 != _FOLDER}

    def _board_programs(self, layout: Layout) -> str:
        """Hash the program if it is the board's own, and the script on the board that it is given."""
        program, *arguments = layout.resolve(self._step.run)
        if PurePosixPath(program).is_relative_to(layout.folder):
            return ""
        script = [word for word in arguments[:1] if word.startswith("/")]
        return self._call(f"""
            program=$(PATH={quote(layout.env.get("PATH", ""))}; command -v {quote(program)}) || true
            for path in "$program" {join(script)}; do
                [ ! -f "$path" ] || [ ! -r "$path" ] || sha256sum <"$path"
            done""")

    def _restore(self, entry: str, layout: Layout) -> list[_Output] | None:
        """Copy an entry's outputs into a build's folder. Return None if any part is absent or damaged."""
        try:
            checksum, rows = json.loads(self._call(f"cat {entry} 2>/dev/null || true"))
        except (TypeError, ValueError):
            return None
        if checksum != cache.digest(entry, rows):
            return None
        outputs = [_Output(*row) for row in rows]
        files = [output for output in outputs if output.sha256 != _FOLDER]
        folders = [str(layout.folder / output.path) for output in outputs if output.sha256 == _FOLDER]
        hashes = {file.sha256 for file in files}
        lines = [
            join(["mkdir", "-p", str(layout.folder), *folders]),
            *(join(["put", file.sha256, file.mode, str(layout.folder / file.path)]) for file in files),
            content_store.mark_used([entry, *map(content_store.contents_path, hashes)]),
        ]
        lost = self._call(content_store.if_intact(hashes, lines))
        return None if lost else outputs

    def _make(self, entry: str, layout: Layout, run: Callable[[], object]) -> list[_Output]:
        """Run the step, and store its outputs under this entry."""
        run()
        folder = quote(str(layout.folder))
        paths = join(f"./{PurePosixPath(output)}" for output in self._step.outputs)
        if absent := self._call(f'cd {folder}; for path in {paths}; do [ -e "$path" ] || echo "$path"; done'):
            message = f"`prepare` did not make {', '.join(absent.splitlines())}."
            fix = "Give `outputs` relative to the deployed folder."
            raise MissingOutputs("prepare-failed", message, fix, stage="prepare")
        rows = [line.split(" ", 2) for line in self._call(f"collect {folder} {paths}").split("\0")[:-1]]
        text = json.dumps([cache.digest(entry, rows), rows])
        self._call(f'printf %s {quote(text)} >"$scratch/entry"; mv "$scratch/entry" {entry}; sync {entry}')
        # The build that made the outputs gets copies too, so that every build has the same files.
        if (outputs := self._restore(entry, layout)) is None:
            message = "The board damaged the outputs of `prepare` as they were stored."
            raise BoardError("prepare-failed", message, "Check its disk, in `dmesg`.", stage="prepare")
        return outputs

    def _call(self, script: str) -> str:
        def attempt() -> str:
            output = io.BytesIO()  # Names of files need not be UTF-8.
            content_store.call(self._lease, script, stdout=output, stage="prepare")
            return os.fsdecode(output.getvalue())

        return self._lease.persist(attempt)
