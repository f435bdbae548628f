"""These modules turn bytes into tables and numbers. They know no single profiler's format."""
