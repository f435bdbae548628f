"""nsys, nvprof and ncu: their command lines, and their output read into the one table."""
