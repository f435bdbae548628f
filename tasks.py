"""The product's tasks, and those for working on it."""

import subprocess
import sys
from pathlib import Path

from invoke import Collection, Context, Exit, task

from crossprof.tasks import namespace

ROOT = Path(__file__).parent
_SIDE_BY_SIDE = ("--numprocesses=3", "--dist=loadfile")  # a file's tests share their containers


def _run(*command: str) -> None:
    if status := subprocess.run(command, cwd=ROOT).returncode:
        raise Exit(code=status)


def _compile() -> None:
    """Where Python may not write bytecode, each of many processes would compile us anew."""
    _run(sys.executable, "-m", "compileall", "-q", "pipeline")


@task(
    auto_shortflags=False,
    help={
        "full": "Add the whole toolchain matrix, the slow faults and the verdicts on live timings.",
        "only": "Run the tests whose names match this pytest expression.",
    },
)
def test(_: Context, full: bool = False, only: str = "") -> None:
    """Run the tests."""
    _compile()
    _run(sys.executable, "-m", "pytest", *_SIDE_BY_SIDE, "-m", "" if full else "not full", "-k", only)


@task
def lint(_: Context) -> None:
    """Check style, types and layering."""
    _run("ruff", "check")
    _run("ruff", "format", "--check")
    _run("mypy")
    _run("lint-imports")


@task(auto_shortflags=False, help={"only": "Run one benchmark, named as its file in benchmarks/."})
def bench(_: Context, only: str = "*") -> None:
    """Run the benchmarks."""
    scripts = sorted(ROOT.glob(f"benchmarks/bench_{only}.py"))
    if not scripts:
        raise Exit(f"There is no benchmarks/bench_{only}.py.", code=2)
    _compile()
    for script in scripts:
        _run(sys.executable, str(script))


for name, development_task in Collection(test, lint, bench).tasks.items():
    namespace.add_task(development_task, name)
