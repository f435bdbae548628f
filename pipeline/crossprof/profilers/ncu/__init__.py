"""Nsight Compute: the hardware counters of a few launches."""
