"""These modules run the program, and our questions about its files, in a Docker image on the board."""
