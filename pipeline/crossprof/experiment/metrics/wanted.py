"""Says which numbers are read from what a program prints."""

from crossprof.model.config import App, Metric


def wanted_metrics(app: App) -> dict[str, Metric]:
    """Return the metrics to look for, by name.

    One that is not in `app.metrics` is built in: it may be absent, and fails the gate only if it is named.
    """
    return dict(app.metrics)
