"""These modules read a project's files, from the working tree or from git."""
