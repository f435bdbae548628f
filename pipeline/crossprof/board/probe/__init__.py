"""These modules ask a board what it is and what it has."""
