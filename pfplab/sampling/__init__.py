"""Monte-Carlo sampling. It uses nothing but the ordinary forward pass."""

from pfplab.sampling.draws import sample

__all__ = ["sample"]
