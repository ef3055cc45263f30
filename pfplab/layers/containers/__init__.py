"""Layers that give their input to several branches, and merge the results."""
