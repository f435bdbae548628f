"""These modules lock a board and run jobs on it, through job.sh."""
