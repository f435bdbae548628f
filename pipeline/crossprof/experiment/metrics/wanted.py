"""Says which numbers are read from what a program prints."""

from pathlib import PurePosixPath

from crossprof.model.config import App, Metric
from crossprof.model.layers import TRTEXEC
from crossprof.profilers.tensorrt.metrics import PRINTED


def wanted_metrics(app: App) -> dict[str, Metric]:
    """Return the metrics to look for, by name.

    One that is not in `app.metrics` is built in: it may be absent, and fails the gate only if it is named.
    """
    wanted = dict(app.metrics)
    # trtexec may follow a command such as `taskset` or `env`.
    if any(PurePosixPath(word).name == TRTEXEC for word in app.run or ()):
        for each in PRINTED:
            wanted.setdefault(each.name, Metric(pattern=each.pattern, better=each.better, unit=each.unit))
    return wanted
