"""Questions: grammar, planner, attribution and execution."""
