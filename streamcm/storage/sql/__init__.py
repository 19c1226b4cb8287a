"""A monitor kept in SQLite or PostgreSQL, written by many workers and read at any time."""
