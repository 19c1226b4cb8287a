"""The saved form of a table."""
