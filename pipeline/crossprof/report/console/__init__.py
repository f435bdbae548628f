"""These modules write what only a terminal shows: progress, findings and short tables."""
