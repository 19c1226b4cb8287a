"""Predictions joined with their late labels, by id."""
