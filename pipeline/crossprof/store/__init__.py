"""Experiments on disk. docs/store.md describes the layout, which every later version must be able to open."""

from crossprof.store.experiment import Experiment
from crossprof.store.listing import Store

__all__ = ["Experiment", "Store"]
