"""The parallel import: sources in, one committed segment out."""
