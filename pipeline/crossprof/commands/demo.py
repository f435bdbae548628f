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
_EMULATED = Finding(
    "emulated-times",
    "note",
    "The virtual board has no GPU, so the example ran its stages with --cpu, under emulation. "
    "These are emulated CPU times, and say nothing about a Jetson's speed.",
    "To measure on a real board, run `crossprof init HOST` in your project.",
)


def demo(notify: Notify, rounds: Rounds = None, label: Label = None, store: StoreFolder = None) -> Document:
    """Compare the example's two variants on a virtual board. Needs Docker, and no hardware."""
    from crossprof.commands.results import experiment_document
    from crossprof.config import FILE_NAME, STORE_NAME, Board, load
    from crossprof.experiment.execute import execute
    from crossprof.experiment.plan import make_plan
    from crossprof.experiment.variants import choose_builds
    from crossprof.store import Store
    from crossprof.virtual import virtual_board

    # A copy, since a build takes the whole repository that its source happens to be installed in.
    folder = cache_folder() / "demo"
    shutil.rmtree(folder, ignore_errors=True)
    project = load(shutil.copytree(EXAMPLES / "image-pipeline", folder) / FILE_NAME)
    experiments = Store(store or Path(STORE_NAME).resolve())
    with virtual_board(notify) as board:
        project = project.override(
            app=project.config.app.override(run=_ON_THE_CPU, gpu=False),
            boards={"virtual": Board(host=board.host)},
            profile=project.config.profile.override(rounds=rounds),
        )
        plan = make_plan(project, choose_builds(project), command="demo", label=label)
        plan = plan.model_copy(update={"findings": (*board.findings, _EMULATED)})
        experiment = execute(project, experiments, plan, notify, ssh_config=board.ssh_config)
    return experiment_document(experiments, experiment, gate=False)
