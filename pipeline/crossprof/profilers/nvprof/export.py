"""This module has moved to `nvprof.read_sqlite`."""

from crossprof.profilers.nvprof.read_sqlite import read_processes as read

__all__ = ["read"]
