"""Layers that standardise, scale and shift."""
