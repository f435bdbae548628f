"""These modules time a program that runs without a profiler."""
