"""Which events a table keeps, and for how long."""
