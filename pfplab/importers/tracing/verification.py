"""Check a traced network against the module, which runs without the recorder. Importing this loads torch."""

import math
from collections.abc import Callable, Collection, Sequence
from typing import Any

import numpy as np
import torch
from scipy.special import log_softmax, ndtri
from torch.nn import Module
from torch.overrides import TorchFunctionMode

from pfplab.backend import NumpyBackend, Parameter, Tensor
from pfplab.checks import Shape
from pfplab.distributions import Gaussian
from pfplab.errors import InputError
from pfplab.importers.libraries.bayesian_layers import recognise
from pfplab.importers.libraries.posterior import as_numpy
from pfplab.importers.tracing.batch import by_example
from pfplab.importers.tracing.calls import DROPOUTS, Call, tensors_in
from pfplab.importers.tracing.definitions import INNER_DROPOUTS, decomposed
from pfplab.importers.tracing.inputs import RealIndices
from pfplab.importers.tracing.modules import around_forwards, dtype_of, run_module
from pfplab.importers.tracing.recorder import Recorder
from pfplab.importers.tracing.trial import VERIFIED_BATCH
from pfplab.layers import Dropout, Layer, LayerNorm
from pfplab.layers.recurrent.base import Recurrent
from pfplab.network import Network, indices_of, run_forward
from pfplab.network.structure import walk
from pfplab.sampling.draws import sample

#: The largest difference from the module, as a fraction of its largest output, that counts as rounding.
TOLERANCE = 1e-4

# The standard deviation of each example. Those of 1 give the size of an ordinary output.
_SCALES = np.array([*[1] * (VERIFIED_BATCH - 3), 0.01, 10, 1000])
_DROPOUT_DRAWS, _MASK_ENTRIES, _STANDARD_ERRORS = 400, 1024, 6.0


def verify(net: Network, recorder: Recorder, outputs: Sequence[int], axis: int | None, with_noise: bool) -> float:
    """The difference between `net` and the module's results at the positions `outputs`. A large one is refused.

    Both use mean weights and no dropout, or `with_noise` the same draw of both. A layer that stands for a module keeps
    its means. `net` lacks a final log_softmax over any `axis`.
    """
    module, rng, dtype = recorder.module, np.random.default_rng(1), dtype_of(recorder.module)
    x = as_numpy(torch.tensor((rng.standard_normal((*net.input_shape, len(_SCALES))) * _SCALES), dtype=dtype))
    x = np.ascontiguousarray(indices_of(net).filled(np.moveaxis(x, -1, 0)))
    stand_ins = {part: node.layer for part, node, _ in recorder.replaced if node.layer}
    fixed = _FixedNoise(with_noise, recorder, stand_ins)
    try:
        with around_forwards(module, fixed.around), RealIndices(strict=True), fixed:
            results = run_module(module, torch.tensor(x), seed=1)
        strides = recorder.result_strides
        rows: Any = [by_example(as_numpy(results[at].tensor), len(x), strides[at] or 1) for at in outputs]
        if 1 < rows[-1].shape[1] < rows[0].shape[1]:  # channels or pixels share a noise
            shapes = (recorder.results[at].tensor.shape[1:] for at in outputs)
            rows = np.broadcast_arrays(*(each.reshape(-1, *shape) for each, shape in zip(rows, shapes, strict=True)))
        parts = np.broadcast_arrays(*(each.reshape(len(x), -1) for each in rows))
    except InputError:
        raise
    except (RuntimeError, ValueError, IndexError) as error:
        raise InputError(f"It runs on one batch, but fails on another of {len(x)} examples: {error}") from error
    theirs = np.stack(parts, 1)
    still = {id(layer) for _, node, _ in recorder.replaced if node.layer for _, layer in walk([node.layer])}

    def run(jitter: float = 0.0) -> np.ndarray:
        ops = _FixedDraws(with_noise, still, jitter)
        with np.errstate(all="ignore"):
            ours = x
            for layer in net.layers:
                ours = run_forward(ops, [layer], ops.constant(ours))  # which jitters each layer's input
            ours = ours if axis is None else log_softmax(ours, axis)
        return ours.reshape(theirs.shape) if ours.size == theirs.size else np.full(theirs.shape, np.inf)

    # On the largest inputs a module may overflow, as an exp does, or divide by a number that has lost its digits.
    is_finite = (np.abs(theirs) < 1e18) | (_SCALES <= 1)[:, None, None]
    sizes = np.abs(theirs).max(axis=2, where=is_finite, initial=1e-30, keepdims=True)
    sizes = np.maximum(sizes, sizes[_SCALES == 1].max(axis=0))
    with np.errstate(invalid="ignore"):  # both may be infinite
        errors = np.where(is_finite, np.abs((ours := run()) - theirs) / sizes, 0)
    if not errors.max() <= TOLERANCE:  # a norm, a saturated unit or an exp can magnify the rounding of float32
        with np.errstate(invalid="ignore"):
            rounding = np.nan_to_num(np.abs(run(jitter=1e-6) - ours) / sizes).max(axis=2, keepdims=True)
        if not (errors <= TOLERANCE + 10 * rounding).all():
            raise _difference(np.nan_to_num(errors, nan=np.inf).max(axis=(1, 2)), with_noise, net, bool(stand_ins))
    return float(errors[_SCALES <= 1].max())


def _difference(errors: np.ndarray, with_noise: bool, net: Network, has_stand_ins: bool) -> InputError:
    has_norm = any(isinstance(layer, LayerNorm) for _, layer in net.walk())
    worst = np.argmax(errors > TOLERANCE)
    return InputError(
        f"With {'the same noise' if with_noise else 'mean weights'} and inputs of size {_SCALES[worst]:g}, its output "
        f"differs from the traced network's by {errors[worst]:.2g} of its size. Its forward does something that "
        "tracing cannot see, such as drawing noise or using the rest of the batch"
        f"{', or a hand-written norm has an epsilon outside its root that is not negligible' * has_norm}"
        f"{', or a layer given in layers= does not compute what its module does' * has_stand_ins}."
    )


def check_dropout(part: Module, layer: Dropout, shape: Shape, name: str) -> None:
    """Refuse a dropout `layer` that stands for a module whose own masks have other moments."""
    size, was_training = math.prod(shape), part.training
    rows, count = max(1, min(32, _MASK_ENTRIES // size)), max(16, min(_DROPOUT_DRAWS, (1 << 22) // size))
    part.train()
    theirs = np.array([as_numpy(run_module(part, torch.ones(rows, *shape), seed)[0].tensor) for seed in range(count)])
    part.train(was_training)
    ours = np.asarray(sample(Network([layer], shape), np.ones(shape), n=count * rows, progress=False))
    if theirs.shape[2:] == shape:  # the rows of one call may share a mask, so each call counts once
        ours, theirs = (_mask_statistics(masks.reshape(count, rows * shape[0], -1)) for masks in (ours, theirs))
        error = np.sqrt((ours.var(axis=1) + theirs.var(axis=1)) / count)
        if (np.abs(ours.mean(axis=1) - theirs.mean(axis=1)) <= _STANDARD_ERRORS * error + TOLERANCE).all():
            return
    raise InputError(
        f"layers= gives {layer!r} for {name}, but that module's masks have another mean or variance. "
        "Check p, that it scales by 1/(1 - p), and whether it drops entries or whole channels."
    )


def _mask_statistics(masks: np.ndarray) -> np.ndarray:
    """For each draw of (channels, positions): the mean, the mean square, and the mean square of the channels' means."""
    return np.array([masks.mean(axis=(1, 2)), (masks**2).mean(axis=(1, 2)), (masks.mean(axis=2) ** 2).mean(axis=1)])


def _fixed_normal(shape: Shape) -> np.ndarray:
    return np.random.default_rng(0).standard_normal(shape)


def _weight_noise(shape: Shape, is_recurrent: object) -> np.ndarray:
    """Libraries lay out recurrent weights in their own ways, so all of those get one number."""
    return np.full(shape, 0.5) if is_recurrent else _fixed_normal(shape)


def _fixed_mask(shape: Shape, p: float) -> np.ndarray:
    return (_fixed_normal(shape) > ndtri(p)) / (1 - p) if p < 1 else np.zeros(shape)


class _FixedNoise(TorchFunctionMode):
    """Replaces the random numbers of dropout, of Bayesian layers and of stand-ins. All else runs as it is."""

    def __init__(self, with_noise: bool, recorder: Recorder, stand_ins: dict[Module, Layer]) -> None:
        super().__init__()
        self._with_noise, self._forced, self._stand_ins = with_noise, recorder.forced, stand_ins
        self._strides = list(recorder.mask_strides)
        self._running: Module | None = None
        self._inside: Module | None = None  # a Bayesian layer or a stand-in

    def around(self, name: str, part: Module, forward: Callable, /, *args: Any, **kwargs: Any) -> Any:
        if isinstance(self._stand_ins.get(part), Dropout):  # check_dropout has seen its masks
            return next(tensors_in((args, kwargs))).clone()
        outer, self._running = (self._running, self._inside), part
        if self._inside is None and (part in self._stand_ins or recognise(part)):
            self._inside = part
        result = forward(*args, **kwargs)
        self._running, self._inside = outer
        return result

    def __torch_function__(self, func: Callable, types: Any, args: tuple = (), kwargs: dict | None = None) -> Any:
        call, noise = Call.of(func, args, kwargs or {}), self._with_noise and self._inside not in self._stand_ins
        if call.name in DROPOUTS and (p := call.dropout_rate(self._running in self._forced)):
            return call.masked(call.args[0].new_tensor(self._mask(call, p)) if noise else 1.0)
        if call.name in INNER_DROPOUTS and call.argument(*(rate := INNER_DROPOUTS[call.name])):
            # Its own masks are out of reach. The run without noise holds the definition to the function.
            if noise and (result := decomposed(call, self)) is not NotImplemented:
                return result
            args = tuple(0.0 if at == rate[0] else value for at, value in enumerate(args))
            kwargs = {key: 0.0 if key == rate[1] else value for key, value in (kwargs or {}).items()}
        result = func(*args, **kwargs or {})
        if self._inside is not None and call.name in ("normal", "randn", "randn_like"):
            is_recurrent = (known := recognise(self._inside)) and issubclass(known[1], Recurrent)
            values, at = noise * result.new_tensor(_weight_noise(tuple(result.shape), is_recurrent)), int(call.in_place)
            if call.name == "normal":
                values = call.argument(at, "mean", 0.0) + call.argument(at + 1, "std", 1.0) * values
            return result.copy_(values)
        return result.fill_(1) if self._inside is not None and call.name == "uniform" else result  # Flipout's signs

    def _mask(self, call: Call, p: float) -> np.ndarray:
        """The network's mask for each example, wherever the batch is."""
        shape = tuple(call.args[0].shape)
        if call.name != "dropout":
            return _fixed_mask((shape[1], *[1] * (len(shape) - 2)), p)
        if (stride := self._strides.pop(0)) is None:
            return _fixed_mask(shape, p)
        mask = _fixed_mask((math.prod(shape) // (VERIFIED_BATCH * stride), 1, stride), p)
        return mask.repeat(VERIFIED_BATCH, axis=1).reshape(shape)


class _FixedDraws(NumpyBackend):
    """Draws as `_FixedNoise` does, but not in the layers whose ids are `still`. `jitter` imitates rounding."""

    def __init__(self, with_noise: bool, still: Collection[int], jitter: float) -> None:
        self._with_noise, self._still, self._jitter = with_noise, still, jitter
        self._draws, self._is_recurrent = with_noise, False

    def enter(self, layer: object) -> None:
        self._draws = self._with_noise and id(layer) not in self._still
        self._is_recurrent = isinstance(layer, Recurrent)

    def constant(self, array: np.ndarray) -> Tensor:
        values = super().constant(array)
        if not self._jitter:
            return values
        return values * (1 + self._jitter * _fixed_normal(values.shape) * (values % 1 != 0))  # indices are exact

    def draw(self, parameter: Parameter) -> Tensor:
        mean = super().draw(parameter)
        if not (self._draws and isinstance(parameter, Gaussian)):
            return mean
        return mean + parameter.std * _weight_noise(mean.shape, self._is_recurrent)

    def dropout(self, x: Tensor, p: float) -> Tensor:
        return x * _fixed_mask(x.shape[1:], p) if self._draws else x
