"""Monte-Carlo sampling. It uses nothing but the ordinary forward pass."""
