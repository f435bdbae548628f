"""Pure functions over the table: summaries, comparisons and trends."""
