"""Opening saved states, and the SQL store."""
