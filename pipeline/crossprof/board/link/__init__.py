"""A link runs a shell script on a board, over SSH or on this machine."""
