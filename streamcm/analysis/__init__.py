"""What is made of results: comparisons, explanations and alerts."""
