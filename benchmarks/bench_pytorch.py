"""`summarize` on a PyTorch trace against `json.load`, which a script of one's own would start with.

The trace is a real one whose events are repeated, later and later, up to each size. The aims are a time
that grows in step with the size, and less memory than the largest file has bytes.

    python benchmarks/bench_pytorch.py [TRACE.json]
"""

import json
import sys
import tempfile
from pathlib import Path

from bench_summarize import timed

FIELD_TRACE = Path(__file__).parents[2] / "shared/field/torch/a100_2023_alexnet.json"
SIZES = (50_000_000, 500_000_000)


def grow(trace, grown, size):
    """Write a trace of at least this size, and return the number of its kernels."""
    events = [event for event in json.loads(trace.read_bytes())["traceEvents"] if event.get("cat") != "Trace"]
    starts = [event["ts"] for event in events if event["ph"] == "X"]
    period, kernels = max(starts) - min(starts) + 1000, 0
    calls = max(event.get("args", {}).get("correlation", 0) for event in events)
    with grown.open("w") as file:
        file.write('{"traceEvents": [{}')
        while file.tell() < size:
            file.write("," + json.dumps(events)[1:-1])
            for event in events:
                event["ts"] += period
                kernels += event.get("cat") == "kernel"
                if "correlation" in event.get("args", {}):
                    event["args"]["correlation"] += calls
        file.write("]}")
    return kernels


def main(trace):
    if not trace.is_file():
        print("Skipped: give a PyTorch trace with kernels.")
        return True
    rates, agree = [], True
    for size in SIZES:
        with tempfile.TemporaryDirectory() as folder:
            grown = Path(folder, "trace.json")
            kernels = grow(trace, grown, size)
            ours = timed(sys.executable, "-m", "crossprof", "summarize", grown, "--format", "json")
            plain = timed(sys.executable, "-c", "import json, sys; json.load(open(sys.argv[1]))", grown)
        rows = json.loads(ours.output)["rows"]
        agree &= kernels == sum(row["count"] for row in rows if row["kind"] == "kernel")
        rates.append(ours.cpu_seconds / size)
        print(f"{size / 1e6:.0f} MB; every kernel is counted: {agree}")
        print(f"  summarize  {ours}\n  json.load  {plain}")
    return agree and rates[-1] <= 1.2 * rates[0] and ours.peak_bytes < SIZES[-1]


if __name__ == "__main__":
    sys.exit(not main(Path(sys.argv[1]) if sys.argv[1:] else FIELD_TRACE))
