"""What a network's outputs mean: logits, probabilities, or a regressor's mean and noise."""
