"""These modules show what has no report in other formats: progress, findings and short tables."""
