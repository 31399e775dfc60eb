"""Clocks, correlation, heat, phase detection and comparison. Each analysis takes a catalog and gives a Result."""
