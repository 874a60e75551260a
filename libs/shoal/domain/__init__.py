"""The agenda language and the catalog, as pure functions and values."""
