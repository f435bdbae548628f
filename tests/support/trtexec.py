"""Writes small files in the forms that trtexec does, with made-up times."""

import json

STAMP = "[01/02/2025-03:04:05] [I] "
SUMMARY = """Timing trace has 1000 queries over 3.2 s
=== Performance summary ===
Throughput: 312.5 qps
Latency: min = 3 ms, max = 9 ms, mean = 3.3 ms, median = 3.25 ms, percentile(99%) = 8 ms
End-to-End Host Latency: min = 6 ms, max = 9 ms, mean = 7 ms, median = 7 ms, percentile(99%) = 8 ms
H2D Latency: min = 0.1 ms, max = 0.3 ms, mean = 0.2 ms, median = 0.2 ms, percentile(99%) = 0.3 ms
GPU Compute Time: min = 2 ms, max = 8 ms, mean = 3 ms, median = 2.9 ms, percentile(95%) = 4 ms
Total GPU Compute Time: 3 s
"""
SUMMARY_7 = """Timing trace has 8000 queries over 3.2 s
Host Latency
min: 3 ms (end to end 6 ms)
max: 9 ms (end to end 9 ms)
mean: 3.3 ms (end to end 7 ms)
median: 3.25 ms (end to end 7 ms)
throughput: 312.5 qps
Enqueue Time
min: 0.1 ms
max: 0.3 ms
median: 0.2 ms
GPU Compute
min: 2 ms
max: 8 ms
mean: 3 ms
median: 2.9 ms
percentile: 8 ms at 99%
total compute time: 3 s
"""


def log(text, end="PASSED"):
    lines = "".join(f"{STAMP}{line}\n" for line in text.splitlines())
    return f"&&&& RUNNING TensorRT.trtexec # trtexec\n{lines}&&&& {end} TensorRT.trtexec # trtexec\n"


def profile(layers, count=10):
    """`layers` has each name's total in ms."""
    return json.dumps([{"count": count}, *({"name": name, "timeMs": ms} for name, ms in layers.items())])


def layer(name, inputs="Half", outputs="Half", nodes=(), **fields):
    return {
        "Name": name,
        "Inputs": [{"Format/Datatype": inputs}],
        "Outputs": [{"Format/Datatype": outputs}],
        "Metadata": "\x1e".join(f"[ONNX Layer: {node}]" for node in nodes),
        **fields,
    }


def layer_info(*layers):
    return json.dumps({"Layers": layers, "Bindings": []}).replace("\\u001e", "\x1e")


def write(folder, files):
    folder.mkdir(exist_ok=True)
    for name, text in files.items():
        (folder / name).write_text(text)
    return folder
