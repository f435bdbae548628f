"""`summarize --kind kernel` against `nsys stats -r cuda_gpu_kern_sum`, as whole processes.

The aims are 4 times as fast at 1 million launches, and 10 times at 10 million within 1 GiB. The input is
a real export whose launches and API calls are repeated, later and later, up to that size. A full read,
which nsys has no single report for, is timed too, to show how it grows.

    python benchmarks/bench_summarize.py [EXPORT.sqlite]
"""

import csv
import io
import json
import math
import os
import shutil
import sqlite3
import subprocess
import sys
import tempfile
import time
from contextlib import closing
from dataclasses import dataclass
from pathlib import Path

from crossprof.build.toolchain.downloads import Conda, unpacked

CORPUS_EXPORT = Path(__file__).parents[2] / "shared/data/nsys/2022.4_gaussian.sqlite"
PEER = Conda("nsight-compute==2025.3.1.4", "x86_64")  # it carries a whole nsys
KERNELS, CALLS = "CUPTI_ACTIVITY_KIND_KERNEL", "CUPTI_ACTIVITY_KIND_RUNTIME"
SIZES = ((1_000_000, 4, 5), (10_000_000, 10, 2))  # launches, the ratio aimed at, repeats
GIB = 1 << 30


@dataclass(frozen=True, order=True)
class Timed:
    seconds: float
    cpu_seconds: float
    peak_bytes: int
    output: str

    def __str__(self):
        return f"{self.seconds:6.2f} s ({self.cpu_seconds:6.2f} s of CPU), {self.peak_bytes / GIB:.2f} GiB"


def grow(export, grown, launches):
    shutil.copyfile(export, grown)
    with closing(sqlite3.connect(grown)) as database, database:
        database.execute("PRAGMA journal_mode = OFF")
        present, period = database.execute(f"SELECT count(*), max(end) FROM {KERNELS}").fetchone()
        (ids,) = database.execute(f"SELECT max(correlationId) FROM {CALLS}").fetchone()
        steps = {"start": period, "end": period, "correlationId": ids}
        for table in (KERNELS, CALLS):
            names = [column[1] for column in database.execute(f"PRAGMA table_info({table})")]
            moved = ", ".join(f"{name} + ?1 * {steps[name]}" if name in steps else name for name in names)
            database.execute(f"CREATE TEMP TABLE first_{table} AS SELECT * FROM {table}")
            copies = ((copy,) for copy in range(1, math.ceil(launches / present)))
            database.executemany(f"INSERT INTO {table} SELECT {moved} FROM first_{table}", copies)
        database.execute(f"DELETE FROM {KERNELS} WHERE rowid > ?", [launches])


def timed(*command):
    began = time.perf_counter()
    with subprocess.Popen(command, stdout=subprocess.PIPE, text=True) as process:
        output = process.stdout.read()
        _, status, usage = os.wait4(process.pid, 0)
    if status:
        sys.exit(f"{command[0]} failed:\n{output[-2000:]}")
    seconds = time.perf_counter() - began
    return Timed(seconds, usage.ru_utime + usage.ru_stime, usage.ru_maxrss * 1024, output)


def agree(ours, theirs):
    rows = json.loads(ours.output)["rows"]
    mine = [(row["total_ns"], row["count"], row["min_ns"], row["max_ns"]) for row in rows]
    columns = ("Total Time (ns)", "Instances", "Min (ns)", "Max (ns)")
    peers = [tuple(int(row[name]) for name in columns) for row in csv.DictReader(io.StringIO(theirs.output))]
    return bool(mine) and sorted(mine) == sorted(peers)


def main(export):
    if not export.is_file():
        print("Skipped: give the SQLite export of a real capture with kernels.")
        return True
    (nsys,) = unpacked(PEER).glob("*/host/target-linux-x64/nsys")
    met = True
    for launches, aim, repeats in SIZES:
        with tempfile.TemporaryDirectory() as folder:
            grown = Path(folder, "grown.sqlite")
            grow(export, grown, launches)
            os.sync()  # or writing it out would slow whichever goes first
            summarize = (sys.executable, "-m", "crossprof", "summarize", grown, "--format", "json")
            stats = (nsys, "stats", "--quiet", "-r", "cuda_gpu_kern_sum", "--format", "csv", grown)
            pairs = [(timed(*summarize, "--kind", "kernel"), timed(*stats)) for _ in range(repeats)]
            ours, theirs = map(min, zip(*pairs, strict=True))
            everything = timed(*summarize)
        ratio, same = theirs.seconds / ours.seconds, agree(ours, theirs)
        print(f"{launches:,} launches: {ratio:.1f} times as fast (aim: {aim}); the numbers agree: {same}")
        print(f"  summarize --kind kernel  {ours}")
        print(f"  nsys stats               {theirs}")
        print(f"  summarize, every kind    {everything}")
        met &= same and ratio >= aim and ours.peak_bytes <= GIB
    return met


if __name__ == "__main__":
    sys.exit(not main(Path(sys.argv[1]) if sys.argv[1:] else CORPUS_EXPORT))
