"""Estimates of nodes' power from their counters."""
