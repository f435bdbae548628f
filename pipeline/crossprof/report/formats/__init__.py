"""Each module here writes a report in one format."""
