"""PyTorch's functions as layers.

An entry of `OPERATIONS` takes the arguments of a `Call`: an `Activation` for each tensor that depends on the input,
and a NumPy array for each constant. It returns a layer, or for several activations a `Join` of their branches. An
operation with parameters also needs an entry in `FIELDS`.
"""

import dataclasses
import functools
import math
from collections.abc import Callable
from typing import Any

import numpy as np

from pfplab import layers
from pfplab.checks import Shape
from pfplab.errors import InputError
from pfplab.importers.outputs.noise import Formula
from pfplab.importers.tracing import resizing
from pfplab.importers.tracing.graph import Join
from pfplab.layers import Layer

#: Operations that keep the order of the entries, so that the shape of the result describes them.
RESHAPES = {"view", "reshape", "flatten", "unflatten", "squeeze", "unsqueeze", "ravel", "view_as", "reshape_as"}
IDENTITIES = {"contiguous", "clone", "detach", "data", "to", "float", "double", "cpu", "type", "type_as", "positive"}
#: Operations that repeat a tensor along its axes, which the shape of the result describes too.
REPEATS = {"expand", "expand_as", "repeat", "tile", "broadcast_to", "broadcast_tensors"}
#: Operations that cut a tensor into parts along one axis.
SPLITS = {"chunk", "split", "tensor_split", "unbind"}
#: The positions of the arguments that are fields of the layer, and so may have a posterior.
FIELDS = {
    "linear": {1: "weight", 2: "bias"},
    "conv1d": {1: "weight", 2: "bias"},
    "conv2d": {1: "weight", 2: "bias"},
    "conv_transpose1d": {1: "weight", 2: "bias"},
    "conv_transpose2d": {1: "weight", 2: "bias"},
    "layer_norm": {2: "weight", 3: "bias"},
    "group_norm": {2: "weight", 3: "bias"},
    "instance_norm": {1: "running_mean", 2: "running_var", 3: "weight", 4: "bias"},
    "prelu": {1: "weight"},
    "batch_norm": {1: "running_mean", 2: "running_var", 3: "weight", 4: "bias"},
}


@dataclasses.dataclass(frozen=True)
class Activation:
    """A tensor that depends on the network's input. Its `shape` includes the batch axis."""

    shape: Shape
    ndim: int


def _is_constant(value: Any) -> bool:
    return isinstance(value, int | float | np.ndarray)


def _entrywise(x: Any, constant: Any, make: Callable[[np.ndarray], Layer]) -> Layer:
    """A layer for a `constant` that all examples share. `make` builds it from one number, or one for each channel."""
    values = np.asarray(constant, float)
    if np.broadcast_shapes(values.shape, x.shape) != x.shape:
        raise InputError("its constant is larger than the activation")
    values = values.reshape((1,) * (x.ndim - values.ndim) + values.shape)
    for axis in range(x.ndim):  # a number may have been expanded, as a temperature is to the batch
        values = first if (values == (first := values.take([0], axis))).all() else values
    if len(values) > 1:
        raise InputError("its constant differs between the examples of a batch")
    if math.prod(values.shape[2:]) == 1:
        return make(np.squeeze(values))
    return _sequence(layers.Flatten(), make(np.broadcast_to(values[0], x.shape[1:]).ravel()), reshaped(x.shape))


def reshaped(shape: Shape) -> Layer:
    """The layer that gives a batch this `shape`. One number for each example has the shape (batch, 1)."""
    return layers.Flatten() if len(shape) <= 2 else layers.Reshape(tuple(shape[1:]))


def repeated(old: Shape, new: Shape) -> Layer | None:
    """The layer for an operation in `REPEATS`."""
    if len(old) != len(new):
        raise InputError("it adds an axis before the batch")
    copies = [layers.Concat(((),) * (new[at] // old[at]), at) for at in range(1, len(old)) if new[at] > old[at]]
    return _sequence(*copies) if len(copies) > 1 else next(iter(copies), None)


def _add(x: Any, other: Any, alpha: float = 1) -> Layer | Join:
    if _is_constant(other):
        return _entrywise(x, other, lambda values: layers.Normalize(-alpha * values, 1.0))
    if _is_constant(x):
        return _add(other, x) if alpha == 1 else _entrywise(other, x, lambda values: _subtracted_from(values, -alpha))
    if alpha == 1 and x.shape == other.shape:
        return lambda branches: _residual(*sorted(branches, key=len))
    return lambda branches: layers.Add(tuple(map(tuple, branches)), (1.0, alpha))


def _subtracted_from(constant: Any, factor: float = 1) -> Layer:
    """constant - factor·x"""
    return layers.Add(((layers.Normalize(constant / factor, 1.0),),), (-factor,))


def _sequence(*steps: Layer) -> Layer:
    return layers.Add((steps,))


def _residual(shortcut: list[Layer], body: list[Layer]) -> Layer:
    return layers.Residual(tuple(body), tuple(shortcut) or None)


def _mul(x: Any, other: Any) -> Layer:
    if x is other:
        return _power(x, 2)
    x, factor = (other, x) if _is_constant(x) else (x, other)
    if not _is_constant(factor):
        raise InputError("a product of two activations is not supported")
    return _entrywise(x, factor, _times)


def _times(factor: np.ndarray) -> Layer:
    if not factor.ndim:
        return layers.Add(((),), (float(factor),))
    return layers.Normalize(0.0, 1 / factor) if (factor > 0).all() else layers.Scale(factor)


def _div(x: Any, other: Any, rounding_mode: str | None = None) -> Layer:
    if _is_constant(x) and not rounding_mode:
        return _sequence(_power(other, -1), _mul(other, x))
    if rounding_mode or not _is_constant(other) or not np.all(other):
        raise InputError("only plain division by a constant other than zero is supported")
    return _entrywise(x, other, lambda c: layers.Normalize(0.0, c) if (c > 0).all() else _times(1 / c))


def _power(x: Any, exponent: Any) -> Layer:
    if not _is_constant(exponent) or np.size(exponent) > 1:
        raise InputError("its exponent must be one number")
    return Formula((("log",), ("multiply", np.asarray(exponent, float).item()), ("exp",)))


def _matmul(x: Any, other: Any) -> Layer:
    if not _is_constant(other) or np.ndim(other) != 2:
        raise InputError("only the product of an activation and a constant matrix is supported")
    return layers.Dense(other.T)


def _cat(tensors: Any, dim: int = 0) -> Join:
    if any(map(_is_constant, tensors)) or dim % tensors[0].ndim == 0:
        raise InputError("it joins a constant, or joins along the batch")
    return lambda branches: layers.Concat(tuple(map(tuple, branches)), dim)


def _stack(tensors: Any, dim: int = 0) -> Join:
    first = tensors[0]
    if any(map(_is_constant, tensors)) or not (axis := dim % (first.ndim + 1)):
        raise InputError("it stacks a constant, or stacks before the batch")
    new_axis = reshaped((*first.shape[:axis], 1, *first.shape[axis:]))
    return lambda branches: layers.Concat(tuple((*branch, new_axis) for branch in branches), axis)


def _batch_norm(
    x: Any, mean: Any, var: Any, weight: Any, bias: Any, training: bool, momentum: Any, eps: float
) -> Layer:
    if training or mean is None:
        remedy = "" if mean is None else ". Call its eval()"
        raise InputError(f"it uses no running statistics, so its output depends on the rest of the batch{remedy}")
    return layers.BatchNorm(weight, bias, mean, var, eps)


def _instance_norm(
    x: Any,
    running_mean: Any = None,
    running_var: Any = None,
    weight: Any = None,
    bias: Any = None,
    use_input_stats: bool = True,
    momentum: Any = 0.1,
    eps: float = 1e-5,
) -> Layer:
    if use_input_stats:
        return layers.GroupNorm(x.shape[1], weight, bias, eps)
    return layers.BatchNorm(weight, bias, running_mean, running_var, eps)


def _hardtanh(x: Any, min_val: Any = -1.0, max_val: Any = 1.0, inplace: bool = False) -> Layer:
    return layers.ReLU6() if (min_val, max_val) == (0, 6) else layers.Hardtanh(min_val, max_val)


def _clamp(x: Any, min: Any = None, max: Any = None) -> Layer:
    if not all(bound is None or (_is_constant(bound) and np.size(bound) == 1) for bound in (min, max)):
        raise InputError("each of its bounds must be one number")
    low, high = (np.asarray(far if at is None else at, float).item() for at, far in ((min, -np.inf), (max, np.inf)))
    if np.isfinite([low, high]).all():
        return _hardtanh(x, low, high)
    if np.isfinite(high):  # high - relu(high - x)
        return _sequence(_subtracted_from(high), layers.ReLU(), _subtracted_from(high))
    return _sequence(layers.Normalize(low, 1.0), layers.ReLU(), layers.Normalize(-low, 1.0)) if low else layers.ReLU()


def _max_pool(
    kind: Callable[..., Layer],
    x: Any,
    kernel_size: Any,
    stride: Any = None,
    padding: Any = 0,
    dilation: Any = 1,
    ceil_mode: bool = False,
    return_indices: bool = False,
) -> Layer:
    return kind(kernel_size, stride or None, padding, dilation, ceil_mode)


def _avg_pool(
    kind: Callable[..., Layer],
    x: Any,
    kernel_size: Any,
    stride: Any = None,
    padding: Any = 0,
    ceil_mode: bool = False,
    count_include_pad: bool = True,
    divisor_override: int | None = None,
) -> Layer:
    if divisor_override:
        raise InputError("divisor_override is not supported")
    return kind(kernel_size, stride or None, padding, ceil_mode, count_include_pad)


def _adaptive_pool(kind: Callable[..., Layer], x: Any, output_size: Any, return_indices: bool = False) -> Layer:
    rank = 1 if kind in (layers.AvgPool1d, layers.MaxPool1d) else 2
    sizes = list(zip(x.shape[-rank:], np.broadcast_to(output_size, rank).tolist(), strict=True))
    if kind is layers.AvgPool2d and all(new == 1 for _, new in sizes):
        return layers.GlobalAvgPool2d()
    if any(old % (new or old) for old, new in sizes):
        raise InputError("its output size must divide its input size")
    return kind(tuple(old // (new or old) for old, new in sizes))


def _reduce(op: str, x: Any, dim: Any = None, keepdim: bool = False) -> Layer:
    if not isinstance(dim, int | tuple):
        raise InputError("it is supported only over axes of one activation")
    return layers.Reduce(op, tuple(np.atleast_1d(dim).tolist()), keepdim)


def _extreme(op: str, x: Any, dim: Any = None, keepdim: bool = False, other: Any = None) -> Layer:
    """``max`` or ``min``: over an axis, or against a constant."""
    bound = dim if isinstance(dim, np.ndarray) else other
    if bound is None:
        return _reduce(op, x, dim, keepdim)
    return _clamp(x, min=bound) if op == "max" else _clamp(x, max=bound)


def _permute(x: Any, *axes: Any, dims: Any = ()) -> Layer:
    return layers.Permute(tuple((np.ravel(axes or dims) % x.ndim).tolist()))


def _transpose(x: Any, dim0: int, dim1: int) -> Layer:
    dims = list(range(x.ndim))
    dims[dim0], dims[dim1] = dims[dim1], dims[dim0]
    return _permute(x, dims)


def _movedim(x: Any, source: Any, destination: Any) -> Layer:
    return _permute(x, np.moveaxis(np.empty(range(x.ndim)), source, destination).shape)


def _fill(x: Any, value: Any = 0.0) -> Layer:
    if not _is_constant(value):
        raise InputError("it fills with an activation")
    return _sequence(_times(np.zeros(())), _entrywise(x, value, lambda values: layers.Normalize(-values, 1.0)))


def _getitem(x: Any, index: Any) -> Layer:
    layer = layers.Slice(index)
    shape = layer.output_shape(x.shape[1:])
    # One number for each example has the shape (batch, 1), as after `squeeze`.
    if x.ndim == 1:
        return layers.Reshape(shape or (1,))
    return layer if shape else layers.Slice((*layer.index, None))


def _along(x: Any, dim: int, entry: int | slice) -> Layer:
    if dim % x.ndim == 0:
        raise InputError("it takes a part of the batch")
    return _getitem(x, (*[slice(None)] * (dim % x.ndim), entry))


def _narrow(x: Any, dim: int, start: int, length: int) -> Layer:
    start %= x.shape[dim]
    return _along(x, dim, slice(start, start + length))


def part_of(name: str, before: list[Shape], shape: Shape, x: Any, *args: Any, **kwargs: Any) -> Layer:
    """The result of `shape` of an operation in `SPLITS`, which follows results of the shapes `before`."""
    if name == "unbind":
        return _along(x, kwargs.get("dim", (*args, 0)[0]), len(before))
    dim = kwargs.get("dim", (*args[1:], 0)[0])
    return _narrow(x, dim, sum(each[dim] for each in before), shape[dim])


def _pad(x: Any, pad: Any, mode: str = "constant", value: float | None = None) -> Layer:
    if value:
        raise InputError(f"the only constant that it can pad with is zero, not value={value}")
    count = 2 * (x.ndim - 1)
    if any(pad[count:]):
        raise InputError("it pads the batch")
    return layers.Pad(pad[:count]) if mode == "constant" else resizing.padded_with_itself(x, pad, mode)


OPERATIONS: dict[str, Callable[..., Layer | Join]] = {
    "linear": lambda x, weight, bias=None: layers.Dense(weight, bias),
    "conv2d": lambda x, *args, **kwargs: layers.Conv2d(*args, **kwargs),
    "conv1d": lambda x, *args, **kwargs: layers.Conv1d(*args, **kwargs),
    "conv_transpose2d": lambda x, *args, **kwargs: layers.ConvTranspose2d(*args, **kwargs),
    "conv_transpose1d": lambda x, *args, **kwargs: layers.ConvTranspose1d(*args, **kwargs),
    "interpolate": resizing.interpolate,
    "pixel_shuffle": resizing.pixel_shuffle,
    "pixel_unshuffle": resizing.pixel_unshuffle,
    "batch_norm": _batch_norm,
    "instance_norm": _instance_norm,
    "layer_norm": lambda x, *args, **kwargs: layers.LayerNorm(*args, **kwargs),
    "group_norm": lambda x, *args, **kwargs: layers.GroupNorm(*args, **kwargs),
    "relu": lambda x, inplace=False: layers.ReLU(),
    "leaky_relu": lambda x, negative_slope=0.01, inplace=False: layers.LeakyReLU(negative_slope),
    "prelu": lambda x, weight: layers.PReLU(weight),
    "gelu": lambda x, approximate="none": layers.GELU() if approximate == "none" else layers.TanhGELU(),
    "silu": lambda x, inplace=False: layers.SiLU(),
    "elu": lambda x, alpha=1.0, inplace=False: layers.ELU(alpha),
    "selu": lambda x, inplace=False: layers.SELU(),
    "softplus": lambda x, *args, **kwargs: layers.Softplus(*args, **kwargs),
    "mish": lambda x, inplace=False: layers.Mish(),
    "hardswish": lambda x, inplace=False: layers.Hardswish(),
    "relu6": lambda x, inplace=False: layers.ReLU6(),
    "hardtanh": _hardtanh,
    "clamp": _clamp,
    "clamp_min": _clamp,
    "clamp_max": lambda x, max: _clamp(x, max=max),
    "sigmoid": lambda x: layers.Sigmoid(),
    "tanh": lambda x: layers.Tanh(),
    "abs": lambda x: layers.LeakyReLU(-1.0),
    "sign": lambda x: layers.Sign(),
    "softmax": lambda x, dim=None, _stacklevel=3, dtype=None: layers.Softmax(1 if dim is None else dim),
    "max_pool1d": functools.partial(_max_pool, layers.MaxPool1d),
    "max_pool2d": functools.partial(_max_pool, layers.MaxPool2d),
    "avg_pool1d": functools.partial(_avg_pool, layers.AvgPool1d),
    "avg_pool2d": functools.partial(_avg_pool, layers.AvgPool2d),
    "adaptive_max_pool1d": functools.partial(_adaptive_pool, layers.MaxPool1d),
    "adaptive_max_pool2d": functools.partial(_adaptive_pool, layers.MaxPool2d),
    "adaptive_avg_pool1d": functools.partial(_adaptive_pool, layers.AvgPool1d),
    "adaptive_avg_pool2d": functools.partial(_adaptive_pool, layers.AvgPool2d),
    "mean": functools.partial(_reduce, "mean"),
    "sum": functools.partial(_reduce, "sum"),
    "amax": functools.partial(_reduce, "max"),
    "amin": functools.partial(_reduce, "min"),
    "max": functools.partial(_extreme, "max"),
    "min": functools.partial(_extreme, "min"),
    "permute": _permute,
    "transpose": _transpose,
    "mT": lambda x: _transpose(x, -2, -1),
    "movedim": _movedim,
    "getitem": _getitem,
    "select": lambda x, dim, index: _along(x, dim, index),
    "narrow": _narrow,
    "pad": _pad,
    "constant_pad_nd": lambda x, pad, value=0: _pad(x, pad, value=value),
    "add": _add,
    "sub": lambda x, other, alpha=1: _add(x, other, -alpha),
    "rsub": lambda x, other, alpha=1: _add(other, x, -alpha),
    "neg": lambda x: _mul(x, -1),
    "mul": _mul,
    "div": _div,
    "rdiv": lambda x, other: _div(other, x),
    "matmul": _matmul,
    "cat": _cat,
    "hstack": lambda tensors: _cat(tensors, min(1, tensors[0].ndim - 1)),
    "stack": _stack,
    "fill": _fill,
    "zero": _fill,
    # Only a regressor's noise may go through these.
    "exp": lambda x: Formula((("exp",),)),
    "log": lambda x: Formula((("log",),)),
    "log1p": lambda x: Formula((("add", 1.0), ("log",))),
    "pow": _power,
    "square": lambda x: _power(x, 2),
    "sqrt": lambda x: _power(x, 0.5),
    "rsqrt": lambda x: _power(x, -0.5),
    "reciprocal": lambda x: _power(x, -1),
}

#: Families of operations that have no layer, by the start of their names.
UNSUPPORTED = {
    ("lstm", "gru", "rnn_"): "recurrent layers are not supported",
    ("multi_head_attention", "scaled_dot_product", "native_multi_head", "transformer"): "attention is not supported",
    ("conv3d", "conv_transpose3d"): "convolutions of volumes are not supported",
}
