"""`profile` against the best hand-written script, as whole processes. The aim is to take no longer.

Both build the example in the same image, send it to the same board, run it four times under the same nsys
(a warm-up and three rounds), fetch the reports and print their statistics. The script keeps its SSH
connection open from one go to the next. It needs rsync here.

The board is the virtual Orin, where emulation slows the script's `nsys stats` and nothing of ours. So
`--native` gives the other extreme: a board as fast as this machine, which leaves only our own start-up.
"""

import os
import shutil
import statistics
import subprocess
import sys
import tempfile
import time
from contextlib import nullcontext
from functools import partial
from itertools import count
from pathlib import Path
from unittest.mock import patch

sys.path.insert(0, str(Path(__file__).parents[1] / "tests"))

from crossprof.build.toolchain.images import with_packages
from crossprof.docker_engine import Engine
from crossprof.model.events import silent
from crossprof.resources import EXAMPLES
from crossprof.store import Store
from crossprof.workflows import virtual_board as virtual
from support.cli import CROSSPROF
from support.network import Relay

REPEATS = 5

CONFIGURATION = """
app = { run = ["./image-pipeline", "--cpu", "--frames", "5", "--size", "320x240"], gpu = false }
boards.virtual.host = "virtual-board"
"""
SCRIPT = """
set -eu
ssh="ssh -F $CROSSPROF_SSH_CONFIG -o ControlMaster=auto -o ControlPersist=60 -o ControlPath=$PWD/../socket"
docker run --rm --user "$(id -u)" -v "$PWD:/src:ro" -v "$PWD/../build:/build" "$IMAGE" sh -c '
    [ -e /build/build.ninja ] ||
        cmake -S /src -B /build -G Ninja -DCMAKE_BUILD_TYPE=Release -DCMAKE_BUILD_RPATH_USE_ORIGIN=ON \
            -DCMAKE_CUDA_ARCHITECTURES=87 -DCMAKE_CUDA_FLAGS=-lineinfo -DCMAKE_SYSTEM_NAME=Linux \\
            -DCMAKE_CXX_COMPILER=$0-linux-gnu-g++ -DCMAKE_CUDA_HOST_COMPILER=$0-linux-gnu-g++ \\
            -DCMAKE_EXE_LINKER_FLAGS=-Wl,-rpath-link,/usr/local/cuda/lib64

    cmake --build /build' "$MACHINE"
rsync -az -e "$ssh" ../build/image-pipeline ../build/libedges.so* virtual-board:app/
$ssh virtual-board '
    set -e; cd app; PATH=$PATH:$(echo /opt/nvidia/nsight-systems/*/bin)
    for run in warm-up 1 2 3; do
        nsys profile --trace=cuda,nvtx --sample=none --cpuctxsw=none --force-overwrite=true --output=$run \
            ./image-pipeline --cpu --frames 5 --size 320x240
    done
    for run in 1 2 3; do
        nsys stats --quiet --force-export=true --report nvtxsum,gpukernsum,gpumemtimesum $run.nsys-rep
    done'
rsync -az -e "$ssh" 'virtual-board:app/[123].nsys-rep' ../reports/
"""


def seconds(command, project, env):
    start = time.perf_counter()
    done = subprocess.run(command, cwd=project, env=env, capture_output=True, text=True)
    if done.returncode or "blur" not in done.stdout:
        sys.exit(f"It gave no table:\n{done.stdout}{done.stderr}")
    return time.perf_counter() - start


def race(project, env, relay):
    """Yields each case's name and the two median times."""
    ours, script = [*CROSSPROF, "profile"], ["sh", "-c", SCRIPT]
    seconds(ours, project, env)
    env["IMAGE"] = Store(project / ".crossprof").find("latest").manifest.cells[0].built.image
    seconds(script, project, env)
    source, edits = project / "src/edges.cu", count()
    original = source.read_text()
    for relay.round_trip in (0, 0.1):
        for edited in (False, True):
            times = []
            for _ in range(REPEATS):
                if edited:
                    source.write_text(f"{original}int edit = {next(edits)};\n")
                times.append((seconds(ours, project, env), seconds(script, project, env)))
            case = f"{'one line edited' if edited else 'nothing changed'}, {relay.round_trip * 1000:3.0f} ms"
            yield case, *map(statistics.median, zip(*times, strict=True))


def main(native):
    with (
        patch.object(virtual, "emulation_privileges", return_value=None) if native else nullcontext(),
        virtual.virtual_board(silent, extend=partial(with_packages, packages=["rsync"])) as board,
        tempfile.TemporaryDirectory() as scratch,
    ):
        project = shutil.copytree(EXAMPLES / "image-pipeline", Path(scratch, "project"))
        (project / "crossprof.toml").write_text(CONFIGURATION)
        Path(scratch, "build").mkdir()
        port = board.container.port(22)
        relay, ssh_config = Relay(port), Path(scratch, "ssh_config")
        detour = f"Port {relay.port}\nHostKeyAlias [127.0.0.1]:{port}\n"
        ssh_config.write_text(detour + board.ssh_config.read_text())

        print(f"On an {board.machine} board; medians of {REPEATS}, taken in turn")
        env, ratios = {**os.environ, "CROSSPROF_SSH_CONFIG": ssh_config, "MACHINE": board.machine}, []
        for case, ours, script in race(project, env, relay):
            ratios.append(ours / script)
            print(f"{case}: crossprof {ours:5.2f} s, the script {script:5.2f} s, ratio {ratios[-1]:.2f}")
    Engine.connect().clean(labels={"crossprof.project": str(project)}, images=False)
    return max(ratios) > 1


if __name__ == "__main__":
    sys.exit(main(native="--native" in sys.argv))
