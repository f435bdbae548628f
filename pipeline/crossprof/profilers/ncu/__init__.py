"""Nsight Compute measures the kernel metrics of a few launches."""
