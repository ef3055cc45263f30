"""PyTorch's functions as layers.

An entry of `OPERATIONS` takes the arguments of a `Call`: an `Activation` for each tensor that the network computes,
and a NumPy array for each constant. It returns a layer, or for several activations a `Join` of their branches. The
batch may be on any axis, so `Activation.axis` translates an axis, or the entry is listed in `BY_CHANNEL`. An operation
with parameters also needs an entry in `FIELDS`.
"""

import functools
import math
from collections.abc import Callable
from typing import Any

import numpy as np

from pfplab import layers
from pfplab.errors import InputError
from pfplab.importers.libraries.bayesian_layers import embedding
from pfplab.importers.outputs.noise import Formula
from pfplab.importers.tracing import arithmetic, axes, spatial
from pfplab.importers.tracing.arithmetic import is_constant, power, subtracted_from
from pfplab.importers.tracing.batch import FOLDED, MIXES
from pfplab.importers.tracing.definitions import MOST_ONE_HOT
from pfplab.importers.tracing.graph import Join, TorchOp, sequence
from pfplab.layers import Layer

#: Operations that keep the order of the entries, so that the shape of the result describes them.
RESHAPES = {"view", "reshape", "flatten", "unflatten", "squeeze", "unsqueeze", "ravel", "view_as", "reshape_as"}
_CASTS = {"to", "float", "double", "long", "int", "type", "type_as"}
IDENTITIES = _CASTS | {"contiguous", "clone", "detach", "data", "cpu", "positive"}
#: Operations that repeat a tensor along its axes, which the shape of the result describes too.
REPEATS = {"expand", "expand_as", "repeat", "tile", "broadcast_to", "broadcast_tensors"}
#: Operations after which a tensor holds the same values.
KEEP_VALUES = RESHAPES | IDENTITIES | REPEATS
#: Operations that cut a tensor into parts along one axis.
SPLITS = {"chunk", "split", "tensor_split", "unbind"}
_TRANSPOSES = {"permute", "transpose", "mT", "t", "T", "movedim"}
#: Operations that only pick or rearrange the entries of their first argument.
MOVES = KEEP_VALUES | SPLITS | _TRANSPOSES | {"getitem", "select", "narrow", "index_select", "flip"}
#: Operations that may apply one function to each entry.
ENTRYWISE = IDENTITIES | {
    *("add", "sub", "rsub", "neg", "mul", "div", "rdiv", "pow", "square", "exp", "log", "log1p", "erf", "reciprocal"),
    *("sqrt", "rsqrt"),
    *("sigmoid", "tanh", "softplus", "relu", "relu6", "hardtanh", "hardsigmoid", "clamp", "clamp_min", "clamp_max"),
}
#: The starts of the names of operations that take (batch, channels, ...), so that the batch must be first and alone.
BY_CHANNEL = (
    *("conv", "max_pool", "avg_pool", "adaptive_", "instance_norm", "group_norm", "interpolate"),
    *("dropout1d", "dropout2d"),
)
#: The positions of the arguments that are fields of the layer, and so may have a posterior.
FIELDS = {
    "linear": {1: "weight", 2: "bias"},
    "embedding": {1: "weight"},
    "conv1d": {1: "weight", 2: "bias"},
    "conv2d": {1: "weight", 2: "bias"},
    "conv_transpose1d": {1: "weight", 2: "bias"},
    "conv_transpose2d": {1: "weight", 2: "bias"},
    "layer_norm": {2: "weight", 3: "bias"},
    "group_norm": {2: "weight", 3: "bias"},
    "instance_norm": {1: "running_mean", 2: "running_var", 3: "weight", 4: "bias"},
    "prelu": {1: "weight"},
    "batch_norm": {1: "running_mean", 2: "running_var", 3: "weight", 4: "bias"},
    "recurrence": {1: "weight_ih", 2: "weight_hh", 3: "bias_ih", 4: "bias_hh"},
}


def keeps_values(node: TorchOp) -> bool:
    """Whether a node only casts, reshapes or repeats its input, as ``x[:, None]`` does too."""
    if node.operation == "getitem" and not node.problem:
        return math.prod(node.shape) == math.prod(node.inputs[0].shape)
    return node.operation in KEEP_VALUES and bool(node.inputs)


def source_of(node: TorchOp, is_skipped: Callable[[TorchOp], object] = lambda node: False) -> TorchOp:
    """The node that computed the values of this one, before any change of shape and any step that `is_skipped`."""
    while len(node.inputs) == 1 and (keeps_values(node) or is_skipped(node)):
        node = node.inputs[0]
    return node


def _embedding(x: Any, weight: Any, padding_idx: Any = None, max_norm: Any = None, *_: Any, **__: Any) -> Layer:
    """The other arguments change only the gradients."""
    return embedding(weight, max_norm)


def _batch_norm(
    x: Any, mean: Any, var: Any, weight: Any, bias: Any, training: bool, momentum: Any, eps: float
) -> Layer:
    if training or mean is None:
        remedy = "" if mean is None else ". Call its eval()"
        raise InputError(f"it uses no running statistics, so its output depends on the rest of the batch{remedy}")
    return _by_channel(x, layers.BatchNorm(weight, bias, mean, var, eps))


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
    if not all(bound is None or (is_constant(bound) and np.size(bound) == 1) for bound in (min, max)):
        raise InputError("each of its bounds must be one number")
    low, high = (np.asarray(far if at is None else at, float).item() for at, far in ((min, -np.inf), (max, np.inf)))
    if np.isfinite([low, high]).all():
        return _hardtanh(x, low, high)
    if np.isfinite(high):  # high - relu(high - x)
        return sequence(subtracted_from(high), layers.ReLU(), subtracted_from(high))
    return sequence(layers.Normalize(low, 1.0), layers.ReLU(), layers.Normalize(-low, 1.0)) if low else layers.ReLU()


def _reduce(op: str, x: Any, dim: Any = None, keepdim: bool = False) -> Layer:
    if not isinstance(dim, int | tuple):
        raise InputError("it is supported only over axes of one activation")
    return layers.Reduce(op, tuple(map(x.axis, np.atleast_1d(dim).tolist())), keepdim)


def _extreme(op: str, x: Any, dim: Any = None, keepdim: bool = False, other: Any = None) -> Layer:
    """``max`` or ``min``: over an axis, or against a constant."""
    bound = dim if isinstance(dim, np.ndarray) else other
    if bound is None:
        return _reduce(op, x, dim, keepdim)
    return _clamp(x, min=bound) if op == "max" else _clamp(x, max=bound)


def _by_channel(x: Any, layer: Layer) -> Layer:
    """A `layer` that treats each entry of a channel alone, wherever the batch is."""
    if (axis := x.axis(1)) == 1:
        return layer
    swap = layers.Permute(tuple({1: axis, axis: 1}.get(at, at) for at in range(len(x.example) + 1)))
    return sequence(swap, layer, swap)


def _recurrence(x: Any, w_ih: Any, w_hh: Any, b_ih: Any, b_hh: Any, states: Any, kind: str, reverse: bool) -> Layer:
    if not x.is_batch_first:
        raise InputError(FOLDED if x.batch_axis == 0 else MIXES)
    if kind == "lstm":
        return layers.LSTM(w_ih, w_hh, b_ih, b_hh, reverse=reverse, with_cell=True)
    if kind == "gru":
        return layers.GRU(w_ih, w_hh, b_ih, b_hh, reverse=reverse)
    return layers.RNN(w_ih, w_hh, b_ih, b_hh, reverse=reverse, nonlinearity=kind.removeprefix("rnn_"))


def _pad(x: Any, pad: Any, mode: str = "constant", value: float | None = None) -> Layer:
    if value:
        raise InputError(f"the only constant that it can pad with is zero, not value={value}")
    at = 2 * (x.ndim - 1 - (x.batch_axis or 0))
    if x.batch_axis is not None and any(pad[at : at + 2]):
        raise InputError("it pads the batch")
    return layers.Pad(pad if x.own_axis is None else (*pad[:at], *pad[at + 2 :]))


OPERATIONS: dict[str, Callable[..., Layer | Join | None]] = {
    "linear": lambda x, weight, bias=None: layers.Dense(weight, bias),
    "conv2d": lambda x, *args, **kwargs: layers.Conv2d(*args, **kwargs),
    "conv1d": lambda x, *args, **kwargs: layers.Conv1d(*args, **kwargs),
    "conv_transpose2d": lambda x, *args, **kwargs: layers.ConvTranspose2d(*args, **kwargs),
    "conv_transpose1d": lambda x, *args, **kwargs: layers.ConvTranspose1d(*args, **kwargs),
    "interpolate": spatial.interpolate,
    "embedding": _embedding,
    "batch_norm": _batch_norm,
    "instance_norm": _instance_norm,
    "layer_norm": lambda x, *args, **kwargs: layers.LayerNorm(*args, **kwargs),
    "group_norm": lambda x, *args, **kwargs: layers.GroupNorm(*args, **kwargs),
    "relu": lambda x, inplace=False: layers.ReLU(),
    "leaky_relu": lambda x, negative_slope=0.01, inplace=False: layers.LeakyReLU(negative_slope),
    "prelu": lambda x, weight: _by_channel(x, layers.PReLU(weight)) if np.size(weight) > 1 else layers.PReLU(weight),
    "gelu": lambda x, approximate="none": layers.GELU() if approximate == "none" else layers.TanhGELU(),
    "silu": lambda x, inplace=False: layers.SiLU(),
    "elu": lambda x, alpha=1.0, inplace=False: layers.ELU(alpha),
    "selu": lambda x, inplace=False: layers.SELU(),
    "softplus": lambda x, *args, **kwargs: layers.Softplus(*args, **kwargs),
    "mish": lambda x, inplace=False: layers.Mish(),
    "hardswish": lambda x, inplace=False: layers.Hardswish(),
    "hardsigmoid": lambda x, inplace=False: layers.Hardsigmoid(),
    "relu6": lambda x, inplace=False: layers.ReLU6(),
    "hardtanh": _hardtanh,
    "clamp": _clamp,
    "clamp_min": _clamp,
    "clamp_max": lambda x, max: _clamp(x, max=max),
    "sigmoid": lambda x: layers.Sigmoid(),
    "tanh": lambda x: layers.Tanh(),
    "abs": lambda x: layers.LeakyReLU(-1.0),
    "sign": lambda x: layers.Sign(),
    "softmax": lambda x, dim=None, _stacklevel=3, dtype=None: layers.Softmax(x.axis(1 if dim is None else dim)),
    "max_pool1d": functools.partial(spatial.max_pool, layers.MaxPool1d),
    "max_pool2d": functools.partial(spatial.max_pool, layers.MaxPool2d),
    "avg_pool1d": functools.partial(spatial.avg_pool, layers.AvgPool1d),
    "avg_pool2d": functools.partial(spatial.avg_pool, layers.AvgPool2d),
    "adaptive_max_pool1d": functools.partial(spatial.adaptive_pool, layers.MaxPool1d),
    "adaptive_max_pool2d": functools.partial(spatial.adaptive_pool, layers.MaxPool2d),
    "adaptive_avg_pool1d": functools.partial(spatial.adaptive_pool, layers.AvgPool1d),
    "adaptive_avg_pool2d": functools.partial(spatial.adaptive_pool, layers.AvgPool2d),
    "mean": functools.partial(_reduce, "mean"),
    "sum": functools.partial(_reduce, "sum"),
    "amax": functools.partial(_reduce, "max"),
    "amin": functools.partial(_reduce, "min"),
    "max": functools.partial(_extreme, "max"),
    "min": functools.partial(_extreme, "min"),
    "permute": axes.permute,
    "transpose": axes.transpose,
    "mT": lambda x: axes.transpose(x, -2, -1),
    "t": lambda x: axes.transpose(x, 0, -1),
    "T": lambda x: axes.permute(x, range(x.ndim)[::-1]),
    "movedim": axes.movedim,
    "getitem": axes.getitem,
    "select": lambda x, dim, index: axes.along(x, dim, index),
    "narrow": axes.narrow,
    "pad": _pad,
    "constant_pad_nd": lambda x, pad, value=0: _pad(x, pad, value=value),
    "add": arithmetic.add,
    "sub": lambda x, other, alpha=1: arithmetic.add(x, other, -alpha),
    "rsub": lambda x, other, alpha=1: arithmetic.add(other, x, -alpha),
    "neg": lambda x: arithmetic.mul(x, -1),
    "mul": arithmetic.mul,
    "div": arithmetic.div,
    "rdiv": lambda x, other: arithmetic.div(other, x),
    "matmul": arithmetic.matmul,
    "cat": axes.cat,
    "hstack": lambda tensors: axes.cat(tensors, min(1, tensors[0].ndim - 1)),
    "stack": axes.stack,
    "fill": arithmetic.fill,
    "zero": arithmetic.fill,
    "masked_fill": arithmetic.masked_fill,
    "recurrence": _recurrence,
    # Only a regressor's noise may go through these.
    "exp": lambda x: Formula((("exp",),)),
    "log": lambda x: Formula((("log",),)),
    "log1p": lambda x: Formula((("add", 1.0), ("log",))),
    "pow": power,
    "square": lambda x: power(x, 2),
    "sqrt": lambda x: power(x, 0.5),
    "rsqrt": lambda x: power(x, -0.5),
    "reciprocal": lambda x: power(x, -1),
}

#: Families of operations that have no layer, by the start of their names.
UNSUPPORTED = {
    ("lstm",): "an LSTM with proj_size is not supported",
    ("multi_head_attention",): "attention with static_k or static_v is not supported",
    ("embedding_bag",): "offsets, padding_idx and per_sample_weights are not supported. Give equally long bags",
    ("one_hot",): f"it needs num_classes, of at most {MOST_ONE_HOT:,}",
    ("einsum",): "a diagonal is not supported",
    ("conv3d", "conv_transpose3d"): "convolutions of volumes are not supported",
    ("max_unpool", "max_pool1d_with", "max_pool2d_with"): "the indices of a max-pool are not supported",
}
