"""This module has moved to `nsys.read_report`."""

from crossprof.profilers.nsys.read_report import IMPORTER_FIX

__all__ = ["IMPORTER_FIX"]
