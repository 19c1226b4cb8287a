"""Text, tables and pictures."""
