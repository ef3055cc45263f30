"""Link functions: how an output becomes the logarithm of a noise variance, as a list of entrywise steps."""

from collections.abc import Callable
from typing import Any

import numpy as np

from pfplab.backend import Backend, Moments, Tensor
from pfplab.checks import as_choice, frozen
from pfplab.errors import InputError
from pfplab.layers.activations.numerical import ELU, Softplus
from pfplab.layers.activations.sigmoid import sigmoid

#: A step is ``(name,)``, or ``(name, constant)`` with one number or one for each target.
Link = tuple[tuple[Any, ...], ...]

#: An uncertain noise output is integrated on this even grid of standard deviations. Unlike Gauss-Hermite nodes, it
#: stays accurate where the noise spans orders of magnitude.
GRID = np.linspace(-8, 8, 65)
WEIGHTS = np.exp(-GRID * GRID / 2) / np.exp(-GRID * GRID / 2).sum()

# The limits keep every value finite in float32, also where a deviation is exactly zero.
_FUNCTIONS: dict[str, Callable[[Backend, Tensor], Tensor]] = {
    "exp": lambda ops, x: ops.exp(ops.minimum(x, 80.0)),
    "log": lambda ops, x: ops.log(ops.maximum(ops.abs(x), 1e-30)),
    "softplus": Softplus().forward,
    "sigmoid": sigmoid,
    "elu": ELU().forward,
}
_WITH_CONSTANT: dict[str, Callable[[Backend, Tensor, Tensor], Tensor]] = {
    "add": lambda ops, x, c: x + c,
    "multiply": lambda ops, x, c: x * c,
    "maximum": lambda ops, x, c: ops.maximum(x, c),
    "minimum": lambda ops, x, c: ops.minimum(x, c),
    "leaky_relu": lambda ops, x, c: ops.where(x > 0, x, c * x),
}


def as_link(steps: Any) -> Link:
    """Checked steps, with read-only constants."""
    if not isinstance(steps, tuple | list) or not all(isinstance(step, tuple | list) and step for step in steps):
        raise InputError(f"A link is a list of steps, such as [('softplus',), ('log',)], but is {steps!r}.")
    for name, *constants in steps:
        count = int(as_choice(name, _FUNCTIONS | _WITH_CONSTANT, "A step of a link") in _WITH_CONSTANT)
        if len(constants) != count:
            raise InputError(f"The step {name!r} takes {'one' if count else 'no'} constant, but has {len(constants)}.")
    return tuple((name, *(frozen(c, f"The constant of {name!r}") for c in constants)) for name, *constants in steps)


def apply_link(ops: Backend, link: Link, x: Tensor, targets: Any = ...) -> Tensor:
    """Run the steps on `x`. `targets` gives each entry's target, unless the last axis has all of them in order."""
    for name, *constants in link:
        values = (ops.constant(c[targets] if np.size(c) > 1 else np.asarray(c)) for c in constants)
        x = (_WITH_CONSTANT if constants else _FUNCTIONS)[name](ops, x, *values)
    return x


def mean_variance(ops: Backend, link: Link, s: Moments, targets: Any = ...) -> Tensor:
    """E[exp(link(s))] for a Gaussian s, whose last axis has the targets."""
    if s.var is None:
        return ops.exp(apply_link(ops, link, s.mean, targets))
    if not link:
        return ops.exp(s.mean + 0.5 * s.var)
    nodes = s.mean[..., None, :] + ops.sqrt(s.var)[..., None, :] * ops.constant(GRID[:, None])
    variances = ops.exp(apply_link(ops, link, nodes, targets if targets is ... else targets[..., None, :]))
    return ops.sum(ops.constant(WEIGHTS[:, None]) * variances, (len(nodes.shape) - 2,))
