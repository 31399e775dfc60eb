"""`hpcperf record` puts this folder on PYTHONPATH, so that each Python of the command runs its sitecustomize."""
