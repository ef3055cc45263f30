"""What is timed, and the check that comes before any timing."""

from collections.abc import Collection, Iterable
from typing import Any

import numpy as np

from pfplab.checks import as_choice, as_shape, check_size
from pfplab.compiler.runtime.kernel import as_operand
from pfplab.distributions import Gaussian
from pfplab.errors import InputError, PfpError
from pfplab.network import Network, as_inputs, indices_of

#: The most examples on which a method is checked.
CHECKED_EXAMPLES = 32
# The check is for a wrong network, not for the last digits.
_TOLERANCE = 1e-3


def as_counts(value: Any, what: str) -> list[int]:
    """One or more whole numbers, in rising order."""
    if not (counts := as_shape(value, what)):
        raise InputError(f"{what} is empty. Give at least one number.")
    return sorted(set(counts))


def as_choices(value: Any, choices: Collection[str], what: str) -> list[str]:
    """One of `choices`, or several, as a list."""
    listed = value if isinstance(value, Iterable) and not isinstance(value, str) else [value]
    return [as_choice(each, choices, what) for each in listed]


def examples(net: Network, x: Any, count: int | None) -> np.ndarray:
    """`count` examples in float32: those of `x`, repeated as needed, or else uniform noise in [0, 1) and indices."""
    shape = (count or 1, *net.input_shape)
    check_size(shape, "The batch", 4, "Choose a smaller batch size.")
    if x is None:
        return indices_of(net).filled(np.random.default_rng(0).random(shape, np.float32))
    batch = as_inputs(x, net)
    if isinstance(batch, Gaussian) or not len(batch):
        raise InputError("x must be an array with at least one example.")
    return as_operand(batch if count is None else np.resize(batch[:count], shape), "float32")


def relative_error(found: Any, reference: Any) -> float:
    """The largest difference over the largest reference value. For Gaussians, the worst of their moments."""
    if isinstance(reference, Gaussian):
        fields = ("mean", "var") if reference.cov is None else ("mean", "var", "cov")
        return float(np.max([relative_error(getattr(found, name), getattr(reference, name)) for name in fields]))
    if found.shape != reference.shape:
        return np.inf
    return float(np.abs(found - reference).max() / (np.abs(reference).max() or 1))


def require_match(name: str, error: float) -> None:
    """Refuse to time what computes something else."""
    if not error <= _TOLERANCE:
        raise PfpError(
            f"{name} differs from the float64 reference by {error:.2g} of its largest value, so it is not timed. "
            "Check that the network and its input suit float32."
        )
