"""Nsight Systems traces kernels, copies, API calls and NVTX ranges."""
