"""A workflow does one command's work and returns records, which the command then renders."""
