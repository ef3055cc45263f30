"""The operations that a layer's mathematics may use."""

import math
from abc import ABC, abstractmethod
from collections.abc import Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, TypeAlias

import numpy as np

from pfplab.backend.window import Window
from pfplab.checks import Shape
from pfplab.distributions.base import Distribution
from pfplab.errors import PfpError

#: A NumPy array, a torch tensor or a node of the compiler's graph. All have ``.shape``, ``+ - * /``,
#: comparisons, NumPy's broadcasting, and indexing by numbers, slices, ``None`` and ``...``.
Tensor: TypeAlias = Any
#: A layer's weight or bias: random, or deterministic.
Parameter: TypeAlias = Distribution | np.ndarray


@dataclass(frozen=True)
class Moments:
    """What passes between layers. `var` is None while nothing is random, which saves work."""

    mean: Tensor
    var: Tensor | None = None
    cov: Tensor | None = None


def total(*terms: Tensor | None) -> Tensor | None:
    """The sum of the terms that are present, or None."""
    present = [term for term in terms if term is not None]
    return sum(present[1:], present[0]) if present else None


class _UnknownOperation(PfpError, AttributeError):
    """An `AttributeError` too, so that ``hasattr`` and copying work."""


class Backend(ABC):
    """One way to run a layer: on NumPy, in PyTorch, or by recording it for the compiler.

    Activations have the batch as their first axis, and no operation may mix examples. Elementwise
    operations also take Python numbers. Code must not branch on a tensor's values: use `where`.
    """

    #: Beyond this many standard deviations the normal tail is zero.
    tail_limit = 40.0
    #: A divisor that stands in for zero where the quotient is capped afterwards.
    tiny = 1e-150
    #: Whether the arithmetic is that of float32.
    single_precision = False

    if not TYPE_CHECKING:  # a type checker would let any name pass

        def __getattr__(self, name: str) -> Any:
            known = sorted(key for key, value in vars(Backend).items() if callable(value) and key[0] != "_")
            raise _UnknownOperation(
                f"ops has no {name!r}. Besides + - * / ** and comparisons, it has {', '.join(known)}. "
                "An activation of the library can be used too, as in layers.Tanh().forward(ops, x)."
            )

    def enter(self, layer: object) -> None:  # noqa: B027
        """Hear that `layer`, or a step of this name, runs next. The compiler names its kernels after it."""

    def store(self, x: Tensor) -> Tensor:
        """`x` itself. The compiler keeps it in memory, where it would compute a cheap result anew for each reader."""
        return x

    # Parameters

    @abstractmethod
    def constant(self, array: np.ndarray) -> Tensor:
        """A fixed array, which is neither drawn nor trained."""

    def read(self, parameter: Parameter) -> Moments:
        """A parameter's moments, for a moment rule."""
        if isinstance(parameter, Distribution):
            return Moments(self.constant(parameter.mean), self.constant(parameter.var))
        return Moments(self.constant(parameter))

    def draw(self, parameter: Parameter) -> Tensor:
        """A parameter's value, for a forward pass: its mean, unless this backend samples.

        A sampler stacks several draws, so pass the result straight to `dense`, `conv2d` or `align`.
        """
        return self.read(parameter).mean

    def dropout(self, x: Tensor, p: float) -> Tensor:
        """Zero entries with probability `p` and scale the rest by 1/(1 - p), if this backend samples."""
        return x

    def align(self, parameter: Tensor, x: Tensor, axis: int = 1) -> Tensor:
        """Shape a parameter so that its axes meet those of `x` from `axis` (the channels) on."""
        return self.reshape(parameter, (*parameter.shape, *[1] * (len(x.shape) - axis - len(parameter.shape))))

    # Elementwise

    @abstractmethod
    def exp(self, x: Tensor) -> Tensor: ...

    @abstractmethod
    def log(self, x: Tensor) -> Tensor: ...

    @abstractmethod
    def sqrt(self, x: Tensor) -> Tensor: ...

    @abstractmethod
    def abs(self, x: Tensor) -> Tensor: ...

    @abstractmethod
    def maximum(self, a: Tensor, b: Tensor) -> Tensor: ...

    @abstractmethod
    def minimum(self, a: Tensor, b: Tensor) -> Tensor: ...

    @abstractmethod
    def where(self, condition: Tensor, a: Tensor, b: Tensor) -> Tensor: ...

    @abstractmethod
    def normal_tail(self, a: Tensor) -> tuple[Tensor, Tensor]:
        """Φ(-a) and φ(a) for 0 ≤ a ≤ `tail_limit`, to a small relative error."""

    def gaussian_max(self, mean1: Tensor, var1: Tensor, mean2: Tensor, var2: Tensor) -> tuple[Tensor, Tensor]:
        """The exact mean and variance of the maximum of two independent Gaussians (Clark, 1961).

        With s² = v₁ + v₂, a = |m₁ - m₂|/s, Q = Φ(-a) and g = φ(a) - aQ::

            m' = max(m₁, m₂) + s·g
            v' = s²·(Q - ag - g²) + (1 - 2Q)·(variance of the input with the larger mean)

        Nothing large is subtracted, so the form holds in float32 and at zero variance.
        """
        gap, var = mean1 - mean2, var1 + var2
        rise, spread, tail = self.overtaking(gap, var)
        kept = self.where(gap > 0, var1, var2)
        return self.maximum(mean1, mean2) + rise, var * spread + kept * (1 - 2 * tail)

    def overtaking(self, gap: Tensor, var: Tensor) -> tuple[Tensor, Tensor, Tensor]:
        """How far the input that is behind overtakes the other, for a difference N(gap, var).

        In the terms of `gaussian_max`: the mean s·g, the variance over s², and the chance Q that it does.
        """
        std = self.sqrt(var)
        a = self.minimum(self.abs(gap) / self.maximum(std, self.tiny), self.tail_limit)
        tail, density = self.normal_tail(a)
        lift = density - a * tail
        return std * lift, tail - (a + lift) * lift, tail

    # Contractions

    @abstractmethod
    def dense(self, x: Tensor, weight: Tensor) -> Tensor:
        """``x @ weight.T`` over the last axis, for a weight of shape (out, in) that no example changes."""

    @abstractmethod
    def conv2d(self, x: Tensor, weight: Tensor, window: Window, groups: int) -> Tensor:
        """Cross-correlate (..., in, H, W) with a weight of shape (out, in/groups, rows, columns).

        A kernel of one row may lack the axis of the rows.
        """

    def matmul(self, a: Tensor, b: Tensor) -> Tensor:
        """Each example's matrix product, of (batch, ..., m, k) and (batch, ..., k, n)."""
        return self.sum(b[..., None, :, :] * a[..., None], (len(a.shape) - 1,))

    def gram(self, x: Tensor, weights: Tensor) -> Tensor:
        """Σ weights·x[c]·x[d] over the later axes of (batch, k, ...), as (batch, k, k). No weight is negative."""
        weighted = x * (weights if isinstance(weights, float) else weights[:, None])
        rows, columns = (self.reshape(each, (*each.shape[:2], math.prod(x.shape[2:]))) for each in (weighted, x))
        return self.matmul(rows, self.transpose(columns, (0, 2, 1)))

    def kernel_gradient(self, dy: Tensor, x: Tensor, window: Window, groups: int) -> Tensor:
        """The transpose of `conv2d` by its weight, for each direction of `dy` (batch, k, out, H', W').

        The result has the axes (batch, k, in/groups, rows, columns, groups, out/groups).
        """
        (batch, channels, *_), (_, k, outputs, *positions) = x.shape, dy.shape
        cells, count = (channels // groups, *window.kernel), math.prod(positions)
        patches = self.transpose(self.windows(x, window, 0.0), (0, 1, 4, 5, 2, 3))
        patches = self.reshape(patches, (batch, 1, groups, math.prod(cells), count))
        dy = self.transpose(self.reshape(dy, (dy.shape[0], k, groups, outputs // groups, count)), (0, 1, 2, 4, 3))
        sums = self.reshape(self.matmul(patches, dy), (batch, k, groups, *cells, outputs // groups))
        return self.transpose(sums, (0, 1, 3, 4, 5, 2, 6))

    def diagonal(self, matrices: Tensor) -> Tensor:
        """The diagonal of each example's square matrix."""
        batch, size, _ = matrices.shape
        return self.reshape(matrices, (batch, size * size))[:, :: size + 1]

    def cholesky(self, cov: Tensor) -> Tensor:
        """Lower-triangular L with L·Lᵀ = `cov`, for each example's matrix, which may be singular."""
        size, columns = cov.shape[1], []
        # As in `covariance_root`, slightly larger variances hide the rounding of a singular matrix.
        cov = cov * self.constant(1 + np.eye(size) * size * (2.0**-22 if self.single_precision else 2.0**-51))
        for j in range(size):  # every step has the same shapes, so that compiled steps share their code
            cov = self.store(cov)
            left, pivot = self.sqrt(self.maximum(self.diagonal(cov), 0.0)), cov[:, j, j : j + 1]
            live = pivot > 0
            column = self.where(live, cov[:, j] / self.sqrt(self.where(live, pivot, 1.0)), 0.0)
            # Rounding over a tiny pivot must not give a row more variance than it has left.
            column = self.store(self.constant(np.arange(size) >= j) * self.minimum(self.maximum(column, -left), left))
            cov = cov - column[:, :, None] * column[:, None]
            columns.append(column[:, None])
        return self.transpose(self.concat(columns, 1), (0, 2, 1))

    # Reductions, which drop their axes

    @abstractmethod
    def sum(self, x: Tensor, axes: Shape) -> Tensor: ...

    @abstractmethod
    def max(self, x: Tensor, axes: Shape) -> Tensor: ...

    # Reindexing

    @abstractmethod
    def windows(self, x: Tensor, window: Window, fill: float) -> Tensor:
        """Every window of (..., H, W), as (..., H', W', rows, columns), padded with `fill`."""

    @abstractmethod
    def reshape(self, x: Tensor, shape: Shape) -> Tensor:
        """Reshape to `shape`, which includes the batch axis and holds no -1."""

    @abstractmethod
    def transpose(self, x: Tensor, axes: Shape) -> Tensor: ...

    @abstractmethod
    def concat(self, parts: Sequence[Tensor], axis: int) -> Tensor: ...
