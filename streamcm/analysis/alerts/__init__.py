"""Rules that judge a monitor's windows."""
