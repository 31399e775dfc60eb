"""Segments on disk, and the catalog that joins them."""
