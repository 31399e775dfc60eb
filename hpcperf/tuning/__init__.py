"""Models of time and energy, and the search for a configuration."""
