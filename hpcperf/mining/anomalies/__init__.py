"""`mine anomalies`: odd nodes, odd jobs and bursts in the logs, each with the lines of its place and time."""
