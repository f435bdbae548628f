"""Checks the file that --output names, before an hour of measuring and before anything is overwritten."""

import os
from collections.abc import Iterable
from pathlib import Path

from crossprof.model.findings import UsageError

_ELF_MAGIC = b"\x7fELF"


def check_output(output: Path, inputs: Iterable[str | Path]) -> None:
    """Refuse a file that cannot be written, or that is an input. `inputs` need not all be paths."""
    if output.is_dir() or not os.access(output if output.exists() else output.parent, os.W_OK):
        fix = "Give --output a file in a folder that exists and is writable."
        raise UsageError("bad-usage", f"Cannot write {output}.", fix, stage="configure")
    if output.is_file() and (role := _role(output.resolve(), inputs)):
        message = f"--output would overwrite {output}, which is {role}."
        raise UsageError("bad-usage", message, "Give --output another file.", stage="configure")


def _role(file: Path, inputs: Iterable[str | Path]) -> str | None:
    """Say what the file is, if it is more than an earlier report."""
    from crossprof.model.config import FILE_NAME

    if file.name == FILE_NAME:
        return "the configuration"
    if _is_stored(file):
        return "part of a stored experiment"
    for given in map(Path, filter(os.path.exists, inputs)):
        if given.samefile(file):
            return "an input of this command"
        if given.is_dir() and _holds(given, file) and _is_run_or_program(file):
            return f"one of the inputs in {given}"
    return None


def _is_stored(file: Path) -> bool:
    for folder in file.parents:
        if (folder / "manifest.json").is_file() and (folder / "rounds").is_dir():
            part = file.relative_to(folder).parts[0]
            return part in ("manifest.json", "digest.parquet", "rounds", "raw", "logs")
    return False


def _holds(folder: Path, file: Path) -> bool:
    """Tell whether the file lies below the folder, or a link in the folder leads to it."""
    linked = (entry.exists() and entry.samefile(file) for entry in folder.iterdir())
    return file.is_relative_to(folder.resolve()) or any(linked)


def _is_run_or_program(file: Path) -> bool:
    from crossprof.profilers.read import read

    with file.open("rb") as opened:
        if opened.read(len(_ELF_MAGIC)) == _ELF_MAGIC:
            return True
    try:
        read(file, kinds=["kernel"])
    except UsageError as error:
        return error.finding.code != "unknown-format"
    return True
