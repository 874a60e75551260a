"""The built-in `http` operation."""
