"""Power by phase: the daemon that lowers what no process needs, and the benchmark that profiles a node."""
