"""This module has moved to `kernel_selection`."""

from crossprof.profilers.kernel_selection import launch_filter, no_kernels, unused_window

__all__ = ["launch_filter", "no_kernels", "unused_window"]
