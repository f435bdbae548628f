"""These functions choose the launches whose kernel metrics are measured, for both ncu and nvprof."""

import re

from crossprof.model import config
from crossprof.model.findings import Finding
from crossprof.model.kernel_names import function_name
from crossprof.profilers.reading import Unreadable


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
