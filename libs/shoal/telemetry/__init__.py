"""Metrics and traces. Only the shells use them: a core sees neither."""
