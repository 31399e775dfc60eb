"""Screen-sized summaries of any stretch of time, at a cost that does not grow with the data."""
