"""The store handle and the public functions."""
