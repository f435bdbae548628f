"""PyTorch's profiler records operators and GPU work from inside a Python program."""
