"""This reader loads ncu's own report (.ncu-rep) through NVIDIA's library, if that is installed."""

import math
import re
from pathlib import Path
from typing import Any

from crossprof.profilers.contents import KernelMetrics, Rule
from crossprof.profilers.ncu import launches
from crossprof.profilers.parsing.input_file import Format
from crossprof.profilers.parsing.numbers import in_base_unit
from crossprof.profilers.reading import Unreadable

EXPORT = "  ncu --import REPORT --csv --page raw --print-units base > report.csv"
# These are the links in a rule's message. Each has one group, which is the text that it shows.
_LINK = re.compile(r"@url:([^:@]*):[^@]*@|@(?:section|sass):[^:@]*:([^@]*)@|@source:[^@]*?:\d+:([^@]*)@")


def _load(path: Path) -> KernelMetrics:
    try:
        import ncu_report
    except ImportError:
        raise Unreadable(
            "is a report of Nsight Compute, which takes NVIDIA's own reader",
            f"Install it with `pip install 'crossprof[ncu]'`, or read the output of:\n{EXPORT}",
            "needs-export",
        ) from None
    try:
        report = ncu_report.load_report(path)
        actions = [action for stream in report for action in stream]
    except (RuntimeError, ValueError) as error:
        raise _damaged() from error
    if not actions:  # ncu writes no report for nothing, and its reader takes a damaged one for empty
        raise _damaged()
    device = actions[0].metric_by_name("device__attribute_display_name")
    return launches.kernel_metrics(
        [_launch(action, ncu_report.SpeedupType_LOCAL) for action in actions], device and device.value()
    )


def _launch(action: Any, local: int) -> launches.Launch:
    launch = launches.Launch(action.name(action.NameBase_MANGLED))
    for name in action.metric_names():
        metric = action[name]
        if isinstance(value := metric.value(), int | float) and math.isfinite(value):
            launch.metrics[name] = in_base_unit(float(value), metric.unit())
    for result in action.rule_results_as_dicts():
        if (estimate := result.get("speedup_estimation")) and estimate["speedup"] > 0:
            text = _LINK.sub(r"\1\2\3", result["rule_message"]["message"])
            gain = estimate["speedup"] / 100
            launch.rules.append(Rule(result["rule_identifier"], text, gain, estimate["type"] == local))
    return launch


def _damaged() -> Unreadable:
    fix = f"Copy it again. If it is whole, read the output of the ncu that wrote it:\n{EXPORT}"
    return Unreadable("is a report of Nsight Compute that is damaged, or too new for its reader", fix)


REPORT = Format(
    "ncu", matches=lambda file: file.head.startswith(b"NVR\0"), load=lambda file, _: _load(file.path)
)
