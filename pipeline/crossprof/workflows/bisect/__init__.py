"""These modules run `bisect`: they read the history, and measure each step on a board."""
