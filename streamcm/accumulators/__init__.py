"""The public classes that count events and answer questions about them."""
