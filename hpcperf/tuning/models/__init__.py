"""Models of time and power over the knobs of a sweep, and the choice among them."""
