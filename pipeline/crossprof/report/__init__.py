"""These modules show results to people and to programs. They read no store and no board."""
