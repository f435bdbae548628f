"""This module names the profilers, and says which GPUs each supports.

The configuration, the command line and `targets` need these facts without loading any profiler's code.
profilers/capture/registry.py says which class drives each one.
"""

from typing import Final, Literal

Tool = Literal["nsys", "nvprof", "ncu", "none"]
ProfilerName = Literal["auto", Tool]  # This is what `profiler` and --profiler accept.
BARE: Final = "none"  # The program runs without a profiler.

_NO_LIMIT = 1000
# These are the compute capabilities that each tool supports, with the oldest tool first.
_SMS: dict[Tool, range] = {"nvprof": range(80), "nsys": range(_NO_LIMIT), "ncu": range(70, _NO_LIMIT)}


def supports(tool: Tool, sm: int) -> bool:
    """Say whether any version of a tool can profile this GPU."""
    return sm in _SMS[tool]


def tools_for(sm: int) -> tuple[Tool, ...]:
    """Return the tools that can profile this GPU."""
    return tuple(tool for tool in _SMS if supports(tool, sm))
