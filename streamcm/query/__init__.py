"""From a table to groups of cells, and to results."""
