"""The numba code. Nothing here checks its arguments: callers pass what the docstrings ask."""
