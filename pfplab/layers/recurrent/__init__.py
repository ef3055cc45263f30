"""Layers that run a cell over the steps of a sequence."""
