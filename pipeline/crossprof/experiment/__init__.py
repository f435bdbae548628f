"""Makes a plan of builds, boards and rounds, and carries it out."""
