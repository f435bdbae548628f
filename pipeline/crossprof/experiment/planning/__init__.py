"""These modules freeze every input of an experiment into a plan, and load it again to resume."""
