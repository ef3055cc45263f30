"""Pooling layers."""

import math
from dataclasses import dataclass
from typing import Any

from pfplab.backend import Backend, Moments, Tensor, Window
from pfplab.backend.window import as_pair
from pfplab.checks import Shape, as_flag
from pfplab.errors import InputError
from pfplab.layers.base import Layer
from pfplab.layers.maximum import clark_tree, fold_as_tree

# Padding must never win. Infinity would give NaN where two padded cells meet.
_NEVER_WINS = -1e38


@dataclass(frozen=True, eq=False, repr=False)
class MaxPool2d(Layer):
    """The maximum of each window, as ``torch.nn.MaxPool2d``.

    The rule folds Clark's (1961) maximum of two Gaussians as a tree, over the columns and then over
    the rows. It is exact for two independent inputs and approximate for more.

    Parameters
    ----------
    kernel_size, padding, dilation : int or (rows, columns)
    stride : int or (rows, columns), optional
        The default is `kernel_size`.
    ceil_mode : bool
        Keep a last window that hangs over the edge.
    """

    kernel_size: Any
    stride: Any = None
    padding: Any = 0
    dilation: Any = 1
    ceil_mode: bool = False

    def __post_init__(self) -> None:
        kernel = as_pair(self.kernel_size, "MaxPool2d's kernel_size")
        self._set(
            kernel_size=kernel,
            stride=kernel if self.stride is None else as_pair(self.stride, "MaxPool2d's stride"),
            padding=as_pair(self.padding, "MaxPool2d's padding", minimum=0),
            dilation=as_pair(self.dilation, "MaxPool2d's dilation"),
            ceil_mode=as_flag(self.ceil_mode, "MaxPool2d's ceil_mode"),
        )
        if any(pad > size // 2 for pad, size in zip(self.padding, kernel, strict=True)):
            raise InputError(f"MaxPool2d's padding {self.padding} must be at most half its kernel_size {kernel}.")

    def window(self, shape: Shape) -> Window:
        """The window for an input of `shape`, with `ceil_mode` expressed as more padding at the end."""
        spans = Window(self.kernel_size, dilation=self.dilation).span
        rows, columns = (
            (pad, pad + (_overhang(size, span, stride, pad) if self.ceil_mode else 0))
            for size, span, stride, pad in zip(shape[-2:], spans, self.stride, self.padding, strict=True)
        )
        return Window(self.kernel_size, self.stride, self.dilation, (rows, columns))

    def output_shape(self, shape: Shape) -> Shape:
        if len(shape) != 3:
            raise InputError("it takes shape (channels, height, width)")
        positions = self.window(shape).positions(shape)
        for size, count, stride, pad, step in zip(
            shape[1:], positions, self.stride, self.padding, self.dilation, strict=True
        ):
            starts = range(-pad, min(0, count * stride - pad), stride)
            if step > size and any(start % step >= size for start in starts[:step]):
                raise InputError("its dilation makes a window that holds nothing but padding")
        return (shape[0], *positions)

    def working_size(self, shape: Shape) -> int:
        unfolded = super().working_size(shape) * math.prod(self.kernel_size)
        return max(unfolded, shape[0] * math.prod(self.window(shape).padded(shape)))

    def forward(self, ops: Backend, x: Tensor) -> Tensor:
        x = ops.windows(x, self.window(x.shape), _NEVER_WINS)
        for _ in ("columns", "rows"):
            (x,) = fold_as_tree(ops, lambda a, b: (ops.maximum(a, b),), x)
        return x

    def moments(self, ops: Backend, x: Moments) -> Moments:
        if x.var is None:
            return Moments(self.forward(ops, x.mean))
        window = self.window(x.mean.shape)
        rows = clark_tree(ops, ops.windows(x.mean, window, _NEVER_WINS), ops.windows(x.var, window, 0.0))
        return Moments(*clark_tree(ops, *rows))


def _overhang(size: int, span: int, stride: int, pad: int) -> int:
    """The cells that one more window needs. PyTorch drops that window if it starts in the padding."""
    extra = -(size + 2 * pad - span) % stride
    return extra if size + 2 * pad + extra - span < size + pad else 0
