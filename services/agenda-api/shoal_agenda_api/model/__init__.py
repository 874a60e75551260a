"""The read model: what the feeds have told, kept in SQL so that it can be asked about. It can always be rebuilt."""
