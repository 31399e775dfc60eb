"""A run's communication, gone through again by leaf agents: waits, their causes, and the critical path."""
