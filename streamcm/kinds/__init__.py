"""One module for each kind of count."""
