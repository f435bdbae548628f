"""Small programs and libraries from real compilers; see fixtures/elf/source."""

import shutil

from support.data import FIXTURES

CUDA12, CUDA13, CHAIN = (FIXTURES / "elf" / name for name in ("cuda12", "cuda13", "chain"))


def lay_out(folder, *files):
    """Copies of some of the chain's files. "old/libleaf.so.1 as lib/libleaf.so.1" gives one another place."""
    for file in files:
        source, _, target = file.partition(" as ")
        path = folder / (target or source)
        path.parent.mkdir(parents=True, exist_ok=True)
        shutil.copy(CHAIN / source, path)
    return folder


def codes(verdict):
    """Less no-cuda-code, which every file of the chain earns."""
    return sorted(finding.code for finding in verdict.findings if finding.code != "no-cuda-code")


def message(verdict, code):
    (finding,) = (finding for finding in verdict.findings if finding.code == code)
    return finding.message
