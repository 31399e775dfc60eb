"""HPCToolkit's databases."""
