"""Sets of labels to cells."""
