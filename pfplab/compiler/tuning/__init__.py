"""Searches for faster schedules of dense and convolution kernels. docs/tuning.md describes it."""
