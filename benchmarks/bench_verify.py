"""`verify` against `cuobjdump -lelf -lptx` on cuBLASLt 13, as whole processes."""

import os
import statistics
import subprocess
import sys
import time
from pathlib import Path

sys.path.insert(0, str(Path(__file__).parents[1] / "tests"))

from support import cuobjdump
from support.cli import CROSSPROF

ROUNDS = 5
LEAST_RATIO = 3
MOST_MB = 300


def measure(command):
    """Seconds, and the peak resident megabytes, which bound the heap from above."""
    start = time.perf_counter()
    process = subprocess.Popen(command, stdout=subprocess.DEVNULL)
    _, status, usage = os.wait4(process.pid, 0)
    if status:
        sys.exit(f"{command} failed")
    return time.perf_counter() - start, usage.ru_maxrss * 1024 / 1e6


def main():
    library = cuobjdump.cublas_lt()
    commands = {
        "cuobjdump": cuobjdump.command(library),
        "crossprof": [*CROSSPROF, "verify", library, "--module", "agx-thor", "--jetpack", "7.2"],
    }
    images = cuobjdump.images(library).total()  # This also warms the page cache.
    print(
        f"{library.name}: {library.stat().st_size / 1e6:.0f} MB, {images} images; medians of {ROUNDS} rounds"
    )
    rounds = [{name: measure(command) for name, command in commands.items()} for _ in range(ROUNDS)]
    seconds = {name: statistics.median(each[name][0] for each in rounds) for name in commands}
    peak = {name: max(each[name][1] for each in rounds) for name in commands}
    for name in commands:
        print(f"{name}  {seconds[name]:6.2f} s  {peak[name]:6.0f} MB resident")
    ratio = seconds["cuobjdump"] / seconds["crossprof"]
    print(f"verify is {ratio:.1f}x as fast (the target: {LEAST_RATIO}x, in {MOST_MB} MB)")
    return ratio < LEAST_RATIO or peak["crossprof"] > MOST_MB


if __name__ == "__main__":
    sys.exit(main())
