"""Counts in, numbers out."""
