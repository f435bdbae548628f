"""These modules find the commit that made a row worse. They touch neither git nor a board."""
