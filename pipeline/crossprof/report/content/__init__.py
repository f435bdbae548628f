"""These modules decide what a report says, whatever its format."""
