"""This module has moved to `kernel_metrics`."""

from crossprof.profilers.kernel_metrics import limiter

__all__ = ["limiter"]
