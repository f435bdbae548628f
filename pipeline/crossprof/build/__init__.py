"""From sources to a folder that is ready to ship."""
