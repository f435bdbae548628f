"""These modules write a project's first configuration."""
