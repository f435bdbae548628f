"""These modules summarise, compare and follow tables of times. They read no file and no board."""
