"""Ranking models, paired or not."""
