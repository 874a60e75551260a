"""Shoal on one machine: a real Kafka broker and the five services, under a supervisor."""
