"""These modules choose a board's profiler, and describe how it records a run."""
