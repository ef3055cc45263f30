"""Pooling and reductions, and the rules for maxima and medians that they share."""
