"""These modules make the rows of kind `metric` from a run on a board."""
