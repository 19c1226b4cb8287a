"""The axes that are not classes: panes of time, slices and score bins."""
