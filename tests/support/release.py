"""The first release's own code, from this repository's history."""

import io
import subprocess
import tarfile

import pytest

from support.data import ROOT

COMMIT = "879b11b"


def unpack(folder):
    """Return the PYTHONPATH under which `crossprof` is the first release."""
    command = ["git", "archive", COMMIT, "pipeline", "configs", "containers"]
    done = subprocess.run(command, cwd=ROOT, capture_output=True)
    if done.returncode:
        pytest.skip(f"needs the commit {COMMIT}, which a shallow clone lacks")
    with tarfile.open(fileobj=io.BytesIO(done.stdout)) as archive:
        archive.extractall(folder, filter="data")
    return str(folder / "pipeline")


def assert_holds(whole, part):
    """Every key of a stored manifest must have survived its reading."""
    if isinstance(part, dict):
        for key, value in part.items():
            assert_holds(whole[key], value)
    elif isinstance(part, list):
        for pair in zip(whole, part, strict=True):
            assert_holds(*pair)
    else:
        assert whole == part
