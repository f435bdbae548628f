"""Kernel metrics say what limits a kernel."""

import pytest

from crossprof.model.kernel_metrics import limiter


@pytest.mark.parametrize(
    ("compute", "memory", "occupancy", "waves", "words"),
    [
        (70, 65, 90, 8, "both compute (70%) and memory (65%)"),
        (10, 15, 90, 0.25, "grid is too small"),
        (10, 15, 20, 8, "latency, at 20% occupancy"),
        (10, 15, 90, None, "latency: warps wait"),
    ],
)
def test_what_limits_a_kernel(compute, memory, occupancy, waves, words):
    names = ("compute_throughput", "memory_throughput", "occupancy", "Waves Per SM")
    values = zip(names, (compute, memory, occupancy, waves), strict=True)
    assert words in limiter({"metrics": [{"name": name, "value": value} for name, value in values]})


def test_nothing_is_said_to_limit_a_kernel_without_both_throughputs():
    assert limiter({"metrics": [{"name": "compute_throughput", "value": 90}]}) is None
    assert limiter({"metrics": None}) is None
