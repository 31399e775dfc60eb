"""`mine stages`: a workflow's stages from its log, what their durations depend on, and the slow executions."""
