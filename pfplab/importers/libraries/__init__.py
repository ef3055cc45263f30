"""One reader for each Bayesian library, for its live objects and for its files."""
