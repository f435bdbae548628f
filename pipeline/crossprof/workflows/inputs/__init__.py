"""These modules turn what `summarize` and `compare` are given into samples."""
