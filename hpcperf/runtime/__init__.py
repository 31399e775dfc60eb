"""What runs inside a measured program. It loads nothing heavy."""
