"""The local back end: one process group for each attempt."""
