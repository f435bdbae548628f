"""These functions choose the launches whose kernel metrics are measured, for both ncu and nvprof."""

import re

import polars as pl

from crossprof.model import config
from crossprof.model.findings import Finding
from crossprof.model.kernel_names import function_name
from crossprof.profilers.reading import Reading, Unreadable

HOTTEST = 5


def hottest(reading: Reading) -> tuple[str, ...]:
    """Return the names of the kernels that took the most time, counting a template's instances as one."""
    kernels = reading.table.filter(kind="kernel")
    named = kernels.with_columns(
        name=pl.Series([function_name(name) for name in kernels["name"]], dtype=pl.String)
    )
    totals = named.group_by("name").agg(pl.col("total_ns").sum())
    return tuple(totals.sort("total_ns", "name", descending=[True, False])["name"].head(HOTTEST))


def launch_filter(settings: config.Profile) -> tuple[str, str]:
    """Return regular expressions for the chosen kernels' names, and for the first few launches of each."""
    names = "|".join(re.escape(function_name(kernel)) for kernel in settings.kernels) or ".*"
    return f"({names})", f"^({'|'.join(str(number + 1) for number in range(settings.launches))})$"


def unused_window(settings: config.Profile) -> list[Finding]:
    if not (settings.delay or settings.trigger):
        return []
    message = "Kernel metrics come from each kernel's first launches, whatever `delay` or `trigger` say."
    return [Finding("window-unused", "note", message, stage="configure")]


def no_kernels(settings: config.Profile) -> Unreadable:
    return Unreadable(
        f"holds no launch of {', '.join(settings.kernels) or 'any kernel'}",
        "Take the kernels' names from a plain `profile`. If they are right, see what was printed.",
        "no-report",
    )
