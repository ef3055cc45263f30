"""Placing a checkpoint's parameters in an architecture: a named one, a `Network` or a PyTorch module."""
