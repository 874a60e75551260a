"""The Avro schema of each topic, as package data."""
