"""Everything that happens on a board."""
