"""A last layer's posterior from the Kronecker-factored or the full Hessian of a Laplace fit.

The `means` are those of the layer's weight and then any bias, under their names in the module.
"""

from collections.abc import Mapping, Sequence
from typing import NamedTuple

import numpy as np

from pfplab.distributions import Distribution, FullGaussian, KroneckerGaussian
from pfplab.errors import InputError
from pfplab.importers.libraries.flat import Arrays
from pfplab.names import listed

_NOT_POSITIVE = "The posterior precision is not positive definite and finite. Raise the fit's prior_precision."


class KroneckerFactor(NamedTuple):
    """One Kronecker factor, by its eigenvalues and its eigenvectors as columns."""

    values: np.ndarray
    vectors: np.ndarray

    @classmethod
    def of(cls, matrix: np.ndarray, what: str) -> "KroneckerFactor":
        """As the library decomposes it: from the upper triangle, with no negative value. A vector is a diagonal."""
        if matrix.ndim not in (1, 2) or len(set(matrix.shape)) > 1:
            raise InputError(f"The Kronecker factor {what} must be a square matrix, but has shape {matrix.shape}.")
        values, vectors = np.linalg.eigh((np.diag(matrix) if matrix.ndim == 1 else matrix).astype(np.float64), "U")
        return cls(np.maximum(values, 0), vectors)


def note(parameters: Mapping[str, Distribution]) -> str:
    """The report's note on correlated parameters."""
    kinds = listed([f"{name} ({type(value).__name__})" for name, value in parameters.items()])
    return f"The correlations of {kinds} are kept. covariance='diagonal' gives only the outputs' variances."


def from_full(means: Arrays, precision: np.ndarray) -> dict[str, Distribution]:
    """With a precision L·Lᵀ over the weight and the bias together, the rows of L⁻¹ are the factors."""
    from scipy.linalg import cholesky, lapack  # slow to import

    _check_layer(means)
    try:
        root = cholesky(precision.astype(np.float64, copy=False).T, lower=True)  # the library reads the upper triangle
    except ValueError:
        raise InputError(_NOT_POSITIVE) from None
    factors, _ = lapack.dtrtri(root, lower=True, overwrite_c=True)
    parts = np.split(factors, np.cumsum([mean.size for mean in means.values()])[:-1], axis=1)
    return {
        name: FullGaussian(mean, part.reshape(-1, *mean.shape))
        for (name, mean), part in zip(means.items(), parts, strict=True)
    }


def from_kronecker(
    means: Arrays, blocks: Sequence[Sequence[KroneckerFactor]], priors: np.ndarray, damping: bool
) -> dict[str, Distribution]:
    """The weight and the bias are independent, each with a block of factors and one of the `priors`, or the only one.

    A prior precision δ adds to the product's eigenvalues. With `damping`, √δ adds to those of each factor.
    """
    _check_layer(means)
    sizes = [tuple(len(factor.values) for factor in block) for block in blocks]
    shapes = [mean.shape for mean in means.values()]
    # The library joins the two factors of a single weight.
    if sizes != shapes and (sizes, shapes) != ([(1,)], [(1, 1)]):
        raise InputError(f"The Kronecker factors have the sizes {sizes}, but the last layer has the shapes {shapes}.")
    if priors.size not in (1, len(means)):
        raise InputError(
            f"A Kronecker fit has one prior precision, or one for each tensor, but this has {priors.size}."
        )
    each = zip(means.items(), blocks, np.broadcast_to(priors, len(means)), strict=True)
    return {name: _from_block(mean, block, np.float64(prior), damping) for (name, mean), block, prior in each}


def _from_block(mean: np.ndarray, block: Sequence[KroneckerFactor], prior: float, damping: bool) -> Distribution:
    values = [factor.values.astype(np.float64) for factor in block]
    if len(block) == 1:
        factors = block[0].vectors * np.sqrt(_inverse(values[0] + prior))
        return FullGaussian(mean, factors.T.reshape(-1, *mean.shape))
    precision = np.outer(*(each + np.sqrt(prior) for each in values)) if damping else np.outer(*values) + prior
    return KroneckerGaussian(mean, block[0].vectors, block[1].vectors, _inverse(precision))


def _inverse(precision: np.ndarray) -> np.ndarray:
    if not (np.isfinite(precision) & (precision > 0)).all():
        raise InputError(_NOT_POSITIVE)
    return 1 / precision


def _check_layer(means: Arrays) -> None:
    found = [(name.rpartition(".")[2], mean.ndim) for name, mean in means.items()]
    if found not in ([("weight", 2)], [("weight", 2), ("bias", 1)]):
        raise InputError(
            f"The fit's last layer must be a plain Linear, with its weight before any bias, but has {listed([*means])}."
        )
