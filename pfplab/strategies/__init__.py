"""Ways to predict other than the pass alone: hybrids of the pass and sampling, and fixed draws."""
