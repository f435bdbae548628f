"""These modules copy a board's headers, libraries and tools for a build."""
