"""What a metric would be if every prediction had its label."""
