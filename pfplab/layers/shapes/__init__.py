"""Layers that only rearrange, drop or pad entries."""
