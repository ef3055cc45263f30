"""Pyro's guides, param stores and models."""
