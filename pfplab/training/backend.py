"""The backend that makes a layer's forward pass and its moment rule differentiable."""

import math
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
import torch
from torch.nn import functional

from pfplab.backend import Backend, Moments, Parameter, Tensor, Window
from pfplab.backend.reference import as_row_numbers
from pfplab.checks import Shape
from pfplab.training.devices import CPU
from pfplab.training.maximum import GaussianMax, Maximum


class TorchBackend(Backend):
    """Computes at once, in PyTorch.

    Parameters
    ----------
    trainable : callable, optional
        Gives the tensors that stand in for a parameter, or None where it is to stay constant.
    generator : torch.Generator, optional
        With one, the forward pass samples. Without, it uses the means and drops nothing. It is the CPU's,
        so that a seed gives the same draws on every device.
    dtype : torch.dtype
    device : torch.device
    """

    def __init__(
        self,
        trainable: Callable[[Parameter], Moments | None] = lambda parameter: None,
        generator: torch.Generator | None = None,
        dtype: torch.dtype = torch.float32,
        device: torch.device = CPU,
    ) -> None:
        self._trainable, self._generator, self.dtype, self.device = trainable, generator, dtype, device
        self.single_precision = dtype != torch.float64
        self.tiny = math.sqrt(torch.finfo(dtype).tiny)
        self.tail_limit = 12.0 if self.single_precision else 36.0  # further out the variance is denormal

    # Parameters

    def constant(self, array: np.ndarray) -> Tensor:
        return torch.from_numpy(np.array(array, order="C")).to(self.device, self.dtype)

    def read(self, parameter: Parameter) -> Moments:
        return self._trainable(parameter) or super().read(parameter)

    def draw(self, parameter: Parameter) -> Tensor:
        # The moments are passed on, because the cheapest right way to draw depends on the use.
        moments = self.read(parameter)
        return moments.mean if moments.var is None or self._generator is None else moments

    def drawn(self, value: Tensor) -> Tensor:
        """One normal draw, if `value` is still `Moments`."""
        if not isinstance(value, Moments):
            return value
        if value.var is None:
            return value.mean
        return value.mean + self.sqrt(value.var) * self._noise(torch.randn, value.mean.shape)

    def dropout(self, x: Tensor, p: float) -> Tensor:
        if self._generator is None:
            return x
        kept = self._noise(torch.rand, x.shape) >= p
        return x * kept * (1 / (1 - p) if p < 1 else 0.0)

    def align(self, parameter: Tensor, x: Tensor, axis: int = 1) -> Tensor:
        return super().align(self.drawn(parameter), x, axis)

    # Elementwise

    def exp(self, x: Tensor) -> Tensor:
        return self._tensor(x).exp()

    def log(self, x: Tensor) -> Tensor:
        return self._tensor(x).log()

    def sqrt(self, x: Tensor) -> Tensor:
        """The square root, with a gradient of zero instead of infinity at zero."""
        x = self._tensor(x)
        return torch.where(x == 0, 0, torch.where(x == 0, 1, x).sqrt())

    def abs(self, x: Tensor) -> Tensor:
        return self._tensor(x).abs()

    def maximum(self, a: Tensor, b: Tensor) -> Tensor:
        return Maximum.apply(self._tensor(a), self._tensor(b))

    def minimum(self, a: Tensor, b: Tensor) -> Tensor:
        return torch.minimum(self._tensor(a), self._tensor(b))

    def where(self, condition: Tensor, a: Tensor, b: Tensor) -> Tensor:
        return torch.where(torch.as_tensor(condition, device=self.device), self._tensor(a), self._tensor(b))

    def normal_tail(self, a: Tensor) -> tuple[Tensor, Tensor]:
        a = self._tensor(a)
        density = torch.where(a < self.tail_limit, torch.exp(-0.5 * a * a) / math.sqrt(2 * math.pi), 0)
        return density * torch.special.erfcx(a / math.sqrt(2)) * math.sqrt(math.pi / 2), density

    def gaussian_max(self, mean1: Tensor, var1: Tensor, mean2: Tensor, var2: Tensor) -> tuple[Tensor, Tensor]:
        return GaussianMax.apply(self, *map(self._tensor, (mean1, var1, mean2, var2)))

    def overtaking(self, gap: Tensor, var: Tensor) -> tuple[Tensor, Tensor, Tensor]:
        """The same values, with gradients that are right where the means tie and finite at zero variance."""
        if not torch.is_grad_enabled():
            return super().overtaking(gap, var)
        std, distance = self.sqrt(var), self.where(gap > 0, gap, -gap)  # callers take a tie as not ``gap > 0``
        capped = (distance / std.clamp(min=self.tiny)).clamp(max=self.tail_limit).detach()
        smooth = (std > self.tiny) & (capped < self.tail_limit)
        a = torch.where(smooth, distance / torch.where(smooth, std, 1), capped)
        tail, density = self.normal_tail(a)
        lift = density - a * tail
        # The rise is added to `maximum`, which has the whole slope of their sum at a tie.
        return std * torch.where(gap == 0, lift.detach(), lift), tail - (a + lift) * lift, tail

    # Contractions

    def dense(self, x: Tensor, weight: Tensor) -> Tensor:
        if isinstance(weight, Moments) and x.ndim == 2:
            # An example uses each weight once, so drawing its sums is the same as drawing the weights
            # and gives calmer gradients (local reparameterisation; Kingma et al., 2015).
            return self.drawn(Moments(self.dense(x, weight.mean), self.dense(x * x, weight.var)))
        return functional.linear(x, self.drawn(weight))

    def conv2d(self, x: Tensor, weight: Tensor, window: Window, groups: int) -> Tensor:
        # All positions share a kernel, so it is drawn whole.
        images = _padded(x, window, 0.0)
        images = images.reshape(math.prod(x.shape[:-3]), *images.shape[-3:])
        kernels = self.drawn(weight)
        kernels = kernels.reshape(*kernels.shape[:2], *window.kernel)
        out = functional.conv2d(images, kernels, None, window.stride, 0, window.dilation, groups)
        return out.reshape(*x.shape[:-3], *out.shape[1:])

    def conv_transpose2d(self, x: Tensor, weight: Tensor, window: Window, groups: int, size: Shape) -> Tensor:
        return super().conv_transpose2d(x, self.drawn(weight), window, groups, size)

    def matmul(self, a: Tensor, b: Tensor) -> Tensor:
        return a @ b

    def cholesky(self, cov: Tensor) -> Tensor:
        # PyTorch's own takes no singular matrix, but is far quicker and keeps no matrix for each column's gradient.
        root, failed = torch.linalg.cholesky_ex(cov)
        return root if cov.is_meta or not failed.any() else super().cholesky(cov)

    # Reductions. To PyTorch, no axes would mean all of them.

    def sum(self, x: Tensor, axes: Shape) -> Tensor:
        return x.sum(axes) if axes else x

    def max(self, x: Tensor, axes: Shape) -> Tensor:
        return x.amax(axes) if axes else x

    # Reindexing

    def lookup(self, x: Tensor, table: Tensor) -> Tensor:
        table = self.drawn(table)
        if not x.is_meta:  # on a GPU, a bad index would end the process's use of the device
            as_row_numbers(x.numpy(force=True), len(table))
        return functional.embedding(x.long(), table)

    def argsort(self, x: Tensor) -> Tensor:
        return x.argsort(dim=1, stable=True)

    def take(self, x: Tensor, rows: Tensor) -> Tensor:
        return x.take_along_dim(rows[:, :, None], dim=1)

    def windows(self, x: Tensor, window: Window, fill: float) -> Tensor:
        x = _padded(x, window, fill)
        for span, stride in zip(window.span, window.stride, strict=True):
            x = x.unfold(-2, span, stride)  # appends an axis, which moves the columns to -2
        return x[..., :: window.dilation[0], :: window.dilation[1]]

    def reshape(self, x: Tensor, shape: Shape) -> Tensor:
        return x.reshape(shape)

    def transpose(self, x: Tensor, axes: Shape) -> Tensor:
        return x.permute(axes)

    def concat(self, parts: Sequence[Tensor], axis: int) -> Tensor:
        return torch.cat(list(parts), axis)

    def _tensor(self, value: Any) -> Tensor:
        if isinstance(value, int | float):  # a copy from the CPU would wait for the device
            return torch.full((), value, dtype=self.dtype, device=self.device)
        return torch.as_tensor(value, dtype=self.dtype, device=self.device)

    def _noise(self, draw: Callable[..., Tensor], shape: Shape) -> Tensor:
        return draw(shape, generator=self._generator, dtype=self.dtype, device=CPU).to(self.device)


def _padded(x: Tensor, window: Window, fill: float) -> Tensor:
    rows, columns = window.padding
    return functional.pad(x, (*columns, *rows), value=fill) if any((*rows, *columns)) else x
