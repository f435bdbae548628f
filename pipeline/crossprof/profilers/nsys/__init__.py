"""Nsight Systems: the timeline of kernels, copies, API calls and NVTX ranges."""
