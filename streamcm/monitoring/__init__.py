"""Event-time panes, slices and the tally of rows."""
