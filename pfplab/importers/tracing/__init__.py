"""From a live PyTorch module to layers: record one pass, nest it, and verify the result against the module."""
