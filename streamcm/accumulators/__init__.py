"""States that count events and answer questions about them."""
