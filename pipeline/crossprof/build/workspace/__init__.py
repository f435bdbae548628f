"""These modules run the project's build system, and read what it did."""
