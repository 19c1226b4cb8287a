"""Metrics and their intervals, for many groups of cells at once."""
