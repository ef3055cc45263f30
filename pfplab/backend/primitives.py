"""The operations that every backend implements."""

from abc import ABC, abstractmethod
from collections.abc import Sequence

import numpy as np

from pfplab.backend.bicubic import Bicubic
from pfplab.backend.tensors import Moments, Parameter, Tensor
from pfplab.backend.window import Window
from pfplab.checks import Shape
from pfplab.distributions import Distribution


class Primitives(ABC):
    """What differs between NumPy, PyTorch and the compiler. `Backend` adds the operations that are built from these."""

    #: Beyond this many standard deviations the normal tail is zero.
    tail_limit = 40.0
    #: A divisor that stands in for zero where the quotient is capped afterwards.
    tiny = 1e-150
    #: Whether the arithmetic is that of float32.
    single_precision = False
    #: Whether a costly rule should `interpolate` in a table of its results.
    prefers_tables = False

    def enter(self, layer: object) -> None:  # noqa: B027
        """Label the following operations with this layer, or with a name. The compiler names its kernels after it."""

    def store(self, x: Tensor) -> Tensor:
        """Return `x`, and make the compiler keep it in memory instead of recomputing it for each use."""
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

        A sampler stacks several draws, so pass the result straight to `dense`, a convolution, `lookup` or `align`.
        """
        return self.read(parameter).mean

    def drawn(self, value: Tensor) -> Tensor:
        """Fix a result of `draw` for several uses. Training would otherwise draw it anew for each."""
        return value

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

    def interpolate(self, table: Bicubic, sheet: Tensor, x: Tensor, y: Tensor) -> tuple[Tensor, ...]:
        """A table's four functions at each entry. It needs NumPy, or a backend that `prefers_tables`."""
        return tuple(table(sheet, x, y))

    # Contractions

    @abstractmethod
    def dense(self, x: Tensor, weight: Tensor) -> Tensor:
        """``x @ weight.T`` over the last axis, for a weight of shape (out, in) that no example changes."""

    @abstractmethod
    def conv2d(self, x: Tensor, weight: Tensor, window: Window, groups: int) -> Tensor:
        """Cross-correlate (..., in, H, W) with a weight of shape (out, in/groups, rows, columns).

        A kernel of one row may lack the axis of the rows.
        """

    # Reductions, which drop their axes

    @abstractmethod
    def sum(self, x: Tensor, axes: Shape) -> Tensor: ...

    @abstractmethod
    def max(self, x: Tensor, axes: Shape) -> Tensor: ...

    # Reindexing

    @abstractmethod
    def lookup(self, x: Tensor, table: Tensor) -> Tensor:
        """``table[x]``, for a table of shape (rows, dim). An entry of `x` that is no row's number is an error."""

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
