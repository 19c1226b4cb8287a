"""Kafka topics, counted exactly once."""
