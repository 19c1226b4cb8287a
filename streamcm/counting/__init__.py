"""The table of counts, and all that it is made of."""
