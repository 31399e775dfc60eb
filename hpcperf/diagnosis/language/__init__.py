"""The property language: its names, its files, and the evaluation of its expressions. See docs/properties.md."""
