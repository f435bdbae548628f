"""These modules put builds, data and the outputs of `prepare` on a board."""
