"""One agent in one environment, as a compiled loop."""
