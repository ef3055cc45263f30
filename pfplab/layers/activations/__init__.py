"""Functions of each entry alone, and the numerical methods behind their rules."""
