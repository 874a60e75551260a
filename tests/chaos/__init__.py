"""Real processes, broken on purpose, and the other tests that are too slow for `make test`."""
