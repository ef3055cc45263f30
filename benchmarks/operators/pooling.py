"""The errors of the rules for a maximum, against fine quadrature of its density."""

import numpy as np
from scipy.special import log_ndtr

import pfplab as pfp
from pfplab import layers
from pfplab.layers.reductions.maximum import MAX_RULES

WINDOWS = 500


def true_moments(mean: np.ndarray, std: np.ndarray) -> tuple[float, float]:
    """Integrate the maximum's density on panels that are cut every half deviation of every input."""
    cuts = np.unique(mean[:, None] + std[:, None] * np.arange(-12, 12.1, 0.5))
    roots, weights = np.polynomial.legendre.leggauss(8)
    half = np.diff(cuts)[:, None] / 2
    y = (cuts[:-1, None] + half * (1 + roots)).ravel()
    z = (y[:, None] - mean) / std
    log_below = log_ndtr(np.maximum(z, -40))
    density = np.sum(np.exp(log_below.sum(1, keepdims=True) - log_below - z * z / 2) / std, 1) / np.sqrt(2 * np.pi)
    mass = density * (half * weights).ravel()
    centre = mean.max() + mass @ (y - mean.max())
    return centre, mass @ (y - centre) ** 2


def windows(side: int, decades: float) -> pfp.Gaussian:
    """Deviations that are log-uniform over `decades`, and means within about two of their own deviations of zero."""
    rng, shape = np.random.default_rng(0), (WINDOWS, 1, side, side)
    std = 10 ** rng.uniform(-decades, 0, shape)
    mean = std * rng.normal(size=shape) * rng.uniform(0, 2, (WINDOWS, 1, 1, 1))
    return pfp.Gaussian(mean.astype(np.float32), (std**2).astype(np.float32))


def main() -> None:
    print("Worst (median) error of the mean and of the standard deviation, in true standard deviations")
    for side, decades in [(2, 0.3), (3, 0.3), (2, 6), (3, 6)]:
        x = windows(side, decades)
        cells = (part.reshape(WINDOWS, -1).astype(float) for part in (x.mean, x.var))
        mean, var = np.transpose([true_moments(m, np.sqrt(v)) for m, v in zip(*cells, strict=True)])
        print(f"{side}×{side}, deviations within a factor of {10**decades:.0f}")
        nets = {rule: pfp.Network([layers.MaxPool2d(side, rule=rule)], x.shape[1:]) for rule in MAX_RULES}
        outputs = {rule: pfp.propagate(net, x) for rule, net in nets.items()}
        outputs["exact, float32"] = pfp.compile(nets["exact"], strategy="pass")(x)
        for name, out in outputs.items():
            errors = np.abs([out.mean.ravel() - mean, out.std.ravel() - np.sqrt(var)]) / np.sqrt(var)
            print(f"  {name:20}", *(f"{error.max():10.2g} ({np.median(error):7.2g})" for error in errors))
