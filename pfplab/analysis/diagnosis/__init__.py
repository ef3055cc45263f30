"""Find the layer that causes the error of the pass, and the reason."""
