"""Performance properties and their search."""
