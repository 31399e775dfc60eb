"""Recording a program and its machine, and managing its power."""
