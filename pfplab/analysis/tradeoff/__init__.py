"""Error against latency, for every way to predict."""
