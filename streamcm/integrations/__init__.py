"""Adapters for other libraries. Each module imports its library, and nothing imports them."""
