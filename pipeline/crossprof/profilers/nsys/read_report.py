"""This reader loads nsys's reports and raw streams. They are undocumented, so NVIDIA's tools convert them."""

import os
import re
import shutil
import subprocess
from collections.abc import Sequence
from pathlib import Path
from tempfile import TemporaryDirectory

from crossprof.profilers.contents import Trace
from crossprof.profilers.nsys import read_sqlite
from crossprof.profilers.parsing.input_file import Format, InputFile
from crossprof.profilers.reading import Request, Unreadable

_REPORT_MAGIC = b"NVIDIA Tegra Profiler Report"
_STREAM_MAGIC = re.compile(rb"NVIDIA Nsight Systems Stream (\d+(?:\.\d+)*)")
IMPORTER_FIX = (
    "Install the whole nsight-systems package on the board, or the same version of Nsight Systems on this "
    "machine with its nsys on the PATH."
)

_INSTALLED = "opt/nvidia/nsight-systems*/*/bin/nsys"
_TIMEOUT_S = 1800


def _matches(file: InputFile) -> bool:
    return file.head.startswith(_REPORT_MAGIC) or bool(_STREAM_MAGIC.search(file.head))


def _load(file: InputFile, request: Request) -> Trace:
    stream = _STREAM_MAGIC.search(file.head)
    # The tools write beside their input and go by its extension, so they are given a link to it.
    with TemporaryDirectory(prefix="crossprof-") as scratch:
        report = Path(scratch, "report.qdstrm" if stream else "report.nsys-rep")
        report.symlink_to(file.path.resolve())
        if stream:
            report = _import(report, stream[1].decode())
        return read_sqlite.load(_export(report), request)


def local_copies() -> list[Path]:
    """List the PATH's nsys, then the installed ones. The newest comes first, as it reads older reports."""
    found = [shutil.which("nsys"), *sorted(Path("/").glob(_INSTALLED), reverse=True)]
    return list(dict.fromkeys(Path(nsys).resolve() for nsys in found if nsys))


def _import(stream: Path, version: str) -> Path:
    report = stream.with_suffix(".nsys-rep")
    for nsys in local_copies():
        for importer in nsys.parents[1].glob("*/QdstrmImporter"):
            if _run([importer, "--input-file", stream, "--output-file", report], report) is None:
                return report
    raise Unreadable(
        f"is a raw stream (.qdstrm), which only the QdstrmImporter of nsys {version} can convert",
        IMPORTER_FIX,
        "no-importer",
    )


def _export(report: Path) -> Path:
    database = report.with_suffix(".sqlite")
    cause = "there is no nsys on this machine to export it"
    for nsys in local_copies():
        database.unlink(missing_ok=True)
        problem = _run([nsys, "export", "--type", "sqlite", "--output", database, report], database)
        if problem is None:
            return database
        cause = f"{nsys} could not export it: {problem}"
    raise Unreadable(
        f"is a report of Nsight Systems, and {cause}",
        "With an nsys at least as new as the report, run this and read its output:\n"
        "  nsys export --type sqlite --output report.sqlite REPORT",
        "needs-export",
    )


def _run(command: Sequence[str | Path], output: Path) -> str | None:
    """Run a converter, and return what went wrong if anything did."""
    try:
        done = subprocess.run(
            command,
            env={**os.environ, "TMPDIR": str(output.parent)},
            stdin=subprocess.DEVNULL,
            capture_output=True,
            errors="replace",
            timeout=_TIMEOUT_S,
        )
    except (OSError, subprocess.TimeoutExpired) as error:
        return str(error)
    if done.returncode == 0 and output.exists():
        return None
    return " ".join((done.stderr or done.stdout).split())[-300:].rstrip(".") or f"status {done.returncode}"


REPORT = Format("nsys", _matches, _load)
