"""These modules derive the rows of one run from what a reader has loaded."""
