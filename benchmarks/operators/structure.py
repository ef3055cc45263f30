"""The error of the softmaxes' rules on independent logits, against many draws. The other structural rules are exact."""

import itertools

import numpy as np
from scipy.special import softmax

import pfplab as pfp

CASES, DRAWS = 100, 100_000


def errors(layer: pfp.layers.Layer, classes: int, most_var: float) -> tuple[float, float]:
    """The worst error in a mean and in a variance, for means in ±10 at random scales and variances up to `most_var`."""
    rng = np.random.default_rng(0)
    mean = rng.uniform(-10, 10, (CASES, classes)) * rng.uniform(0, 1, (CASES, 1))
    x = pfp.Gaussian(mean, rng.uniform(0, most_var, mean.shape))
    out = pfp.propagate(pfp.Network([layer], (classes,)), x)
    half = rng.standard_normal((classes, DRAWS // 2))
    normal, worst = np.concatenate([half, -half], axis=1), np.zeros(2)
    for case in range(CASES):
        draws = softmax(x.mean[case, :, None] + x.std[case, :, None] * normal, axis=0)
        found = np.abs([out.mean[case] - draws.mean(axis=1), out.var[case] - draws.var(axis=1)])
        worst = np.maximum(worst, found.max(axis=1))
    return worst[0], worst[1]


def main() -> None:
    for layer in (pfp.layers.Softmax(), pfp.layers.AttentionSoftmax()):
        print(f"{layer}: worst absolute error of {CASES} cases, against {DRAWS:,} antithetic draws")
        print("classes  variances up to     mean  variance")
        for classes, most_var in itertools.product((2, 10), (0.1, 1, 10, 50)):
            mean, var = errors(layer, classes, most_var)
            print(f"{classes:7}  {most_var:15}  {mean:7.1e}  {var:8.1e}", flush=True)
