"""These packages do everything that happens on a board: they connect, probe, deploy and run jobs."""
