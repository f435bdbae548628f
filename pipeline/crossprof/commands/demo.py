"""`demo`: `profile` of the example on the virtual board."""

import shutil
from pathlib import Path

from crossprof.commands.options import Label, Rounds, StoreFolder
from crossprof.events import Notify
from crossprof.findings import Finding
from crossprof.report.document import Document
from crossprof.resources import EXAMPLES, cache_folder

FORMATS = ("csv", "markdown", "html", "junit")

_ON_THE_CPU = ("./image-pipeline", "--cpu", "--frames", "5", "--size", "320x240")
# True of the virtual board, which has Debian's nsys and no compiler, but nothing that a user could mend.
_BESIDE_THE_POINT = ("profiler-mismatch", "no-development-files")


def demo(notify: Notify, rounds: Rounds = None, label: Label = None, store: StoreFolder = None) -> Document:
    """Compare the example's two variants on a virtual board. Needs Docker, and no hardware."""
    from crossprof import platforms, virtual
    from crossprof.commands.results import experiment_document
    from crossprof.config import FILE_NAME, STORE_NAME, Board, load
    from crossprof.experiment.dry_build import DryBuild
    from crossprof.experiment.execute import execute
    from crossprof.experiment.plan import make_plan
    from crossprof.experiment.variants import choose_builds
    from crossprof.store import Store

    project = load(_example() / FILE_NAME)
    project = project.override(
        app=project.config.app.override(run=_ON_THE_CPU, gpu=False),
        profile=project.config.profile.override(rounds=rounds),
    )
    builds, experiments = choose_builds(project), Store(store or Path(STORE_NAME).resolve())
    with virtual.virtual_board(notify) as board:
        if board.machine != "aarch64":  # the cross-build is still worth showing
            for_orin = DryBuild(project, experiments, builds, notify)
            for_orin.for_platform(platforms.jetson(virtual.MODULE, virtual.JETPACK))
            if (built := for_orin.document()).status:
                return built
        project = project.override(boards={"virtual": Board(host=board.host)})
        plan = make_plan(project, builds, command="demo", label=label)
        plan = plan.model_copy(update={"findings": (*board.findings, _cpu_times(board.machine))})
        experiment = execute(project, experiments, plan, notify, ssh_config=board.ssh_config)
    findings = tuple(each for each in experiment.manifest.findings if each.code not in _BESIDE_THE_POINT)
    experiment.update(lambda manifest: manifest.model_copy(update={"findings": findings}))
    return experiment_document(experiments, experiment, gate=False)


def _example() -> Path:
    """A copy, since a build takes the whole repository that its source happens to be installed in."""
    folder = cache_folder() / "demo"
    shutil.copytree(EXAMPLES / "image-pipeline", folder, dirs_exist_ok=True)
    return folder


def _cpu_times(machine: str) -> Finding:
    kind = "emulated CPU times" if machine == "aarch64" else "this machine's CPU times"
    return Finding(
        "cpu-times",
        "note",
        f"The virtual board has no GPU, so the example ran with --cpu. These are {kind}, "
        "and say nothing about a Jetson's speed.",
        "To measure on a real board, run `crossprof init HOST` in your project.",
    )
