"""Measured configurations, from tables, Kernel Tuner's caches and stores."""
