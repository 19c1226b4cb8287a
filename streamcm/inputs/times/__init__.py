"""Instants, lengths and windows of time."""
