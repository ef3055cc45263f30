"""The divergence of Gaussian entries N(m, s²) from each prior, summed over a vector of them."""

import math

import torch

from pfplab.backend import Tensor


def gaussian(mean: Tensor, log_std: Tensor, prior_std: float) -> Tensor:
    """From N(0, p²): ((m² + s²)/p² - 1)/2 - log(s/p)."""
    log_ratio = log_std - math.log(prior_std)
    return (((mean / prior_std).square() + torch.exp(2 * log_ratio) - 1) / 2 - log_ratio).sum()


def laplace(mean: Tensor, log_std: Tensor, prior_std: float) -> Tensor:
    """From the Laplace distribution of scale b = p/√2: E|w|/b + log 2b - log(s·√(2πe))."""
    std, scale = log_std.exp(), prior_std / math.sqrt(2)
    ratio = mean / (std * math.sqrt(2))
    magnitude = std * math.sqrt(2 / math.pi) * torch.exp(-ratio.square()) + mean * torch.erf(ratio)
    return (magnitude / scale - log_std + math.log(2 * scale / math.sqrt(2 * math.pi * math.e))).sum()


def empirical(mean: Tensor, log_std: Tensor, prior_std: float) -> Tensor:
    """From the N(0, p²) that fits the n entries best (empirical Bayes), with a penalty that keeps p from collapsing.

    `prior_std`, p₀, counts as one more entry: p² = (Σ(m² + s²) + p₀²)/(n + 1) minimises the divergence
    plus that of N(0, p₀²) from N(0, p²). The sum is then (n + 1)·log p - Σ log s - log p₀.
    """
    count = mean.numel() + 1
    var = ((mean.square() + torch.exp(2 * log_std)).sum() + prior_std**2) / count
    return count / 2 * var.log() - log_std.sum() - math.log(prior_std)


PRIORS = {"gaussian": gaussian, "laplace": laplace, "empirical": empirical}
