"""What users hand in, as columns of plain values."""
