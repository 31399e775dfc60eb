"""A frequency for each phase of a traced run."""
