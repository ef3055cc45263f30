"""Tools for studying speed. docs/benchmarking.md describes them."""
