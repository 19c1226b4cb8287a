"""Whether a series has changed by more than chance would have it."""
