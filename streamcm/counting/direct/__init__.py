"""Routes for arrays of numbers that need no codes until they are read."""
