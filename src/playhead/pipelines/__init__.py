"""The commands, as Python functions, and the saved run."""
