"""The real cores and the real `Owner`, on an in-memory log and clock. A seed reproduces a run."""
