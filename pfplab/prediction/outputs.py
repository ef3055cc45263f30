"""The results that keep more than their moments, because `predict` needs it.

A network runs without a final Softmax, Sigmoid or head layer, and its `Head` wraps the outputs. Those types name their
task in ``_task``, which `task_of` reads, and their classes or targets in ``_names``.
"""

import copy
import math
from collections.abc import Callable
from functools import cached_property
from typing import Any, ClassVar, TypeVar

import numpy as np
from scipy.special import expit, logit, softmax

from pfplab.backend import Moments, NumpyBackend
from pfplab.backend.points import POINTS, softmax_offsets
from pfplab.checks import Shape, check_size
from pfplab.chunks import FITS_CACHE, chunks_within
from pfplab.distributions.gaussian import Gaussian, unchecked
from pfplab.errors import InputError
from pfplab.layers import GaussianHead, Sigmoid
from pfplab.layers.links import Link, apply_link
from pfplab.layers.softmax import softmax_moments
from pfplab.metrics.arguments import task_of
from pfplab.names import Names
from pfplab.prediction.random_scale import scaled_offsets

_NOT_WHOLE = (
    "These probabilities come from a network that ends in Softmax, but have been edited or have lost classes. "
    "Predict from the result as it is, or from whole examples of it."
)

_Draws = TypeVar("_Draws", bound="PairedDraws")


class PairedDraws(np.ndarray):
    """Draws with names or a second array of the same shape, which indexing, pickling and the `copy` module keep."""

    _paired: np.ndarray | None = None
    _names: Names | None = None
    _read_only: ClassVar[bool] = False

    @classmethod
    def _pair(
        cls: type[_Draws], values: np.ndarray, paired: np.ndarray | None = None, names: Names | None = None
    ) -> _Draws:
        draws = values.view(cls).view(cls)  # only a view of a view remains the `base` of ``np.asarray(draws)``
        draws._paired, draws._names = paired, names
        if cls._read_only:
            draws.flags.writeable = False
        return draws

    def __getitem__(self, index: Any) -> Any:
        part = super().__getitem__(index)
        if isinstance(part, PairedDraws):
            part = part.view()  # as in `_pair`
            if self._paired is not None and self._paired.shape == self.shape:
                part._paired = self._paired[index]
            part._names = self._names and _selected(self._names, self.shape, index)
        return part

    def __array_wrap__(self, array: np.ndarray, context: Any = None, return_scalar: bool = False) -> Any:
        """Arithmetic gives a plain array."""
        return array[()] if return_scalar else array

    def __reduce_ex__(self, protocol: Any) -> tuple[Any, ...]:
        return self._pair, (np.asarray(self), self._paired, self._names)

    def __copy__(self) -> "PairedDraws":
        return self._pair(np.array(self), self._paired, self._names)

    def __deepcopy__(self, memo: Any) -> "PairedDraws":
        return self._pair(np.array(self), copy.deepcopy(self._paired, memo), self._names)

    def __repr__(self) -> str:
        return repr(np.asarray(self))


class OutputGaussian(Gaussian):
    """Moments that may know the names of their columns, which indexing keeps."""

    _names: Names | None = None

    def __init__(self, mean: np.ndarray, var: np.ndarray, cov: np.ndarray | None = None) -> None:
        """Takes the arrays, unchecked."""
        vars(self).update(mean=mean, var=var, cov=cov)

    def __getitem__(self, index: Any) -> Gaussian:
        part = self._part(index)
        return named(part, _selected(self._names, self.shape, index)) if self._names else part

    def _part(self, index: Any) -> Gaussian:
        return type(self)(**vars(super().__getitem__(index)))


def named(result: Any, names: Names | None) -> Any:
    """A new result, Gaussian or draws, with the `names` of its classes or targets."""
    if type(result) is Gaussian:
        object.__setattr__(result, "__class__", OutputGaussian)  # a second object would add a third to a small pass
    elif type(result) is np.ndarray:
        result = PairedDraws._pair(result)
    result.__dict__["_names"] = names
    return result


def names_of(result: Any, count: int) -> Names | None:
    """The names of a result's `count` classes or targets, if it knows them."""
    names = getattr(result, "_names", None)
    return names if names and len(names) == count else None


def _selected(names: Names, shape: Shape, index: Any) -> Names | None:
    """The names of the columns that `index` leaves of an array of `shape`."""
    if shape[-1:] != (len(names),):  # the two classes of one logit
        return names
    columns = np.broadcast_to(np.arange(len(names), dtype=np.min_scalar_type(len(names))), shape)[index]
    if not columns.ndim or not columns.size:
        return None
    first = columns[(0,) * (columns.ndim - 1)].tolist()
    return tuple(names[k] for k in first) if len(set(first)) == len(first) else None


class NoLogitsGaussian(OutputGaussian):
    """The moments of outputs that are known to be no logits."""


class NoLogitsDraws(PairedDraws):
    """Draws of outputs that are known to be no logits."""


class ScaledGaussian(OutputGaussian):
    """The moments of logits that have a random scale, which `predict` takes into account.

    Attributes
    ----------
    scale_share : float
        As in `pfplab.prediction.random_scale`.
    """

    scale_share: float

    def __init__(self, mean: np.ndarray, var: np.ndarray, cov: np.ndarray, scale_share: float) -> None:
        """Takes the logits' arrays, unchecked."""
        vars(self).update(mean=mean, var=var, cov=cov, scale_share=scale_share)

    def _part(self, index: Any) -> Gaussian:
        part = Gaussian.__getitem__(self, index)
        return part if part.cov is None else ScaledGaussian(part.mean, part.var, part.cov, self.scale_share)

    def offsets(self, offsets_of: Callable[[Gaussian], np.ndarray]) -> np.ndarray:
        """What `offsets_of` gives for a Gaussian: how far equally likely logits lie from their means."""
        ops = NumpyBackend()
        logits = Moments(*(np.asarray(part, np.float64) for part in (self.mean, self.var, self.cov)))
        return scaled_offsets(ops, logits, self.scale_share, lambda rest: offsets_of(unchecked(**vars(rest))))


class DrawnGaussian(Gaussian):
    """The moments of fixed draws. They are computed when first read: `predict` takes the draws themselves.

    Attributes
    ----------
    draws : ndarray of shape (n, batch, ...)
        As from `pfplab.sample`.
    """

    draws: np.ndarray

    def __init__(self, draws: np.ndarray) -> None:
        vars(self).update(draws=draws)

    @cached_property
    def mean(self) -> np.ndarray:  # type: ignore[override]
        return np.asarray(self.draws).mean(axis=0, dtype=np.float64).astype(self.draws.dtype)

    @cached_property
    def var(self) -> np.ndarray:  # type: ignore[override]
        return np.asarray(self.draws).var(axis=0, dtype=np.float64).astype(self.draws.dtype)

    @cached_property
    def cov(self) -> np.ndarray | None:  # type: ignore[override]
        if len(self.shape) != 2:
            return None
        check_size((*self.shape, self.shape[1]), "The covariance", remedy="Select fewer examples first.")
        offsets = (np.asarray(self.draws) - np.asarray(self.draws).mean(axis=0, dtype=np.float64)).transpose(1, 2, 0)
        return (offsets @ offsets.swapaxes(1, 2) / len(self.draws)).astype(self.draws.dtype)

    @property
    def shape(self) -> Shape:
        return self.draws.shape[1:]

    @property
    def _task(self) -> str | None:
        return task_of(self.draws)

    def __getitem__(self, index: Any) -> Gaussian:
        """Parts of a batch of vectors keep their draws, and so their task."""
        if len(self.shape) != 2 and isinstance(index, tuple):
            return super().__getitem__(index)
        return DrawnGaussian(self.unedited_draws()[:, *(index if isinstance(index, tuple) else (index,))])

    def unedited_draws(self) -> np.ndarray:
        """`draws`, unless the user has changed their moments, which the draws would not follow."""
        fresh = DrawnGaussian(self.draws)
        for name in vars(self).keys() & {"mean", "var", "cov"}:
            if (value := getattr(self, name)) is not None and not np.array_equal(value, getattr(fresh, name)):
                raise InputError(
                    f"This result stands for fixed draws, but its {name} has been edited. Edit its .draws and give "
                    "those, or give pfp.Gaussian(out.mean, out.var) with the edited arrays."
                )
        return self.draws


class SoftmaxGaussian(OutputGaussian):
    """The moments of the softmax of Gaussian logits. They are computed when first read: `predict` needs none."""

    _task = "classes"
    _source: Gaussian

    def __init__(self, logits: Gaussian) -> None:
        vars(self).update(_source=logits, cov=None)

    @cached_property
    def _moments(self) -> Gaussian:
        logits, ops = self._source, NumpyBackend()
        mean, var = np.empty_like(logits.mean), np.empty_like(logits.var)
        for rows in chunks_within(len(mean), POINTS * math.prod(logits.shape[1:]), FITS_CACHE):
            part = logits[rows]
            with np.errstate(over="ignore", under="ignore"):
                offsets = part.offsets(softmax_offsets) if isinstance(part, ScaledGaussian) else softmax_offsets(part)
                out = softmax_moments(ops, ops.constant(part.mean), offsets, axis=1)
            mean[rows], var[rows] = out.mean, out.var
        return unchecked(mean, var)

    @property
    def mean(self) -> np.ndarray:  # type: ignore[override]
        return self._moments.mean

    @property
    def var(self) -> np.ndarray:  # type: ignore[override]
        return self._moments.var

    def _part(self, index: Any) -> Gaussian:
        part = object.__new__(SoftmaxGaussian)
        vars(part).update(_source=self._source[index], _moments=self._moments[index], cov=None)
        return part

    def _logits(self) -> Gaussian:
        if "_moments" in vars(self) and not (self.shape and np.allclose(self.mean.sum(axis=-1), 1)):
            raise InputError(_NOT_WHOLE)
        return self._source


class SoftmaxDraws(PairedDraws):
    """Sampled probabilities, paired with their logits."""

    _task = "classes"

    @classmethod
    def of(cls, logits: np.ndarray) -> "SoftmaxDraws":
        """The softmax of draws of logits."""
        with np.errstate(over="ignore", under="ignore"):
            return cls._pair(softmax(logits, axis=-1), logits)

    def _logits(self) -> np.ndarray | None:
        if self._paired is not None and not (self.ndim and np.allclose(self, self.of(self._paired))):
            raise InputError(_NOT_WHOLE)
        return self._paired


class TargetGaussian(OutputGaussian):
    """The moments of the noise-free targets, in float64: their offset may dwarf their spread."""

    _task = "regression"
    _s: Gaussian  # the noise output, of which `_link` gives the logarithm of the noise variance
    _link: Link
    _target: np.ndarray  # which of the head's targets each entry is
    _cross: np.ndarray  # the covariance of s with the noise-free target

    def __init__(self, layer: GaussianHead, mean: np.ndarray, var: np.ndarray, cov: np.ndarray | None = None) -> None:
        """Takes the arrays of the layer's input, unchecked."""
        values, s, link = _in_units(layer, mean)
        k = values.shape[-1]
        std = np.broadcast_to(layer.std.astype(np.float64), (k,))
        spread, cross = np.zeros_like(values), np.zeros_like(values)
        if layer.log_var is None:
            spread += var[:, k:]
            if cov is not None:
                cross += np.einsum("bii->bi", cov[:, :k, k:]) * std
        vars(self).update(
            mean=values,
            var=var[:, :k] * std**2,
            cov=None if cov is None else cov[:, :k, :k] * np.outer(std, std),
            _s=unchecked(s, spread),
            _link=link,
            _target=np.broadcast_to(np.arange(k), values.shape),
            _cross=cross,
        )

    def _part(self, index: Any) -> Gaussian:
        part = object.__new__(TargetGaussian)
        noise = {name: getattr(self, name)[index] for name in ("_s", "_target", "_cross")}
        vars(part).update(vars(Gaussian.__getitem__(self, index)), **noise, _link=self._link)
        return part

    def _noise(self) -> tuple[Any, Any, Any]:
        """The mean and the variance of the noise output, and its covariance with the noise-free target."""
        return self._s.mean, self._s.var, self._cross


class _LastingDraws(PairedDraws):
    """Arithmetic and joining lose the pair but keep the type, so that `predict` never takes the result for classes."""

    def __array_wrap__(self, array: np.ndarray, context: Any = None, return_scalar: bool = False) -> Any:
        return array[()] if return_scalar else self._still_draws(array)

    def __array_function__(self, func: Any, types: Any, args: Any, kwargs: Any) -> Any:
        return self._still_draws(super().__array_function__(func, types, args, kwargs))

    def _still_draws(self, value: Any) -> Any:
        is_plain = type(value) is np.ndarray and value.ndim == 3 and value.dtype.kind == "f"
        return value.view(type(self)).view(type(self)) if is_plain else value


class TargetDraws(_LastingDraws):
    """Sampled noise-free targets, paired with the logarithm of their noise variance."""

    _task = "regression"
    _read_only = True  # scaling them in place would leave the noise behind

    @classmethod
    def of(cls, layer: GaussianHead, inputs: np.ndarray) -> "TargetDraws":
        """From draws of the layer's input."""
        values, s, link = _in_units(layer, inputs)
        return cls._pair(values, apply_link(NumpyBackend(), link, s))

    def _noise(self) -> tuple[Any, Any, Any]:
        if self._paired is None or self._paired.shape != self.shape:
            raise InputError(
                "These draws come from a regressor, but have lost their noise by being copied or changed. "
                "Predict from the result as it is or from a selection of it, or state a constant noise with noise=."
            )
        return self._paired, 0.0, 0.0


class LabelGaussian(OutputGaussian):
    """The logits of labels that are each present or absent."""

    @property
    def _task(self) -> str:
        return label_task(self._logits().shape)

    def _logits(self) -> Gaussian:
        return unchecked(self.mean, self.var, self.cov)


class SigmoidGaussian(LabelGaussian):
    """The moments of the labels' probabilities. They are computed when first read: `predict` needs none."""

    _layer: Sigmoid
    _source: Gaussian

    def __init__(self, layer: Sigmoid, logits: Gaussian) -> None:
        vars(self).update(_layer=layer, _source=logits)

    @cached_property
    def _moments(self) -> dict[str, np.ndarray]:
        ops, logits = NumpyBackend(), self._source
        found = {name: np.empty_like(part) for name, part in vars(logits).items() if part is not None}
        for rows in chunks_within(len(logits.mean), max(part[:1].size for part in found.values()), FITS_CACHE):
            with np.errstate(over="ignore", under="ignore"):
                given = Moments(**{name: ops.constant(getattr(logits, name)[rows]) for name in found})
                out = self._layer.joint_moments(ops, given)
            for name, part in found.items():
                part[rows] = getattr(out, name)
        return found

    mean = property(lambda self: self._moments["mean"])
    var = property(lambda self: self._moments["var"])
    cov = property(lambda self: self._moments.get("cov"))

    def _part(self, index: Any) -> Gaussian:
        part = SigmoidGaussian(self._layer, self._source[index])
        moments = vars(Gaussian.__getitem__(self, index))
        vars(part).update(_moments={name: values for name, values in moments.items() if values is not None})
        return part

    def _logits(self) -> Gaussian:
        return self._source


class LabelDraws(_LastingDraws):
    """Sampled logits of labels that are each present or absent."""

    @property
    def _task(self) -> str:
        return label_task(self.shape)

    def _logits(self) -> np.ndarray:
        return np.asarray(self)


class SigmoidDraws(LabelDraws):
    """Sampled probabilities of labels, paired with their logits."""

    @classmethod
    def of(cls, logits: np.ndarray) -> "SigmoidDraws":
        return cls._pair(expit(logits), logits)

    def _still_draws(self, value: Any) -> Any:
        """What arithmetic has made into something other than probabilities, such as their logarithms, is plain."""
        found = super()._still_draws(value)
        is_plain = isinstance(found, SigmoidDraws) and not _are_probabilities(np.asarray(found))
        return np.asarray(found) if is_plain else found

    def _logits(self) -> np.ndarray:
        probs = np.asarray(self)
        if self._paired is not None and np.array_equal(probs, expit(self._paired)):
            return self._paired
        if not _are_probabilities(probs):
            raise InputError("These draws come from a network that ends in Sigmoid, but no longer lie between 0 and 1.")
        limits = np.finfo(probs.dtype)
        return logit(probs.clip(limits.tiny, 1 - limits.epsneg))


#: Why a network that ends in Softplus or ValuesHead has no task.
NO_LOGITS = (
    "The network's outputs are no logits: they cannot be negative, as evidence and probabilities cannot, or they are a "
    "regressor's. If they were trained as logits, add Softmax() or BernoulliHead(). For targets, import with "
    "task='regression', or add GaussianHead. Evidential heads are not supported."
)


def check_logits(result: Any, of_labels: bool = False) -> None:
    """Refuse a result that names no task, but is known to hold no logits of classes, or none `of_labels`."""
    if isinstance(result, list | tuple) and result and isinstance(result[0], np.ndarray):
        result = np.asarray(result[0])  # one of the draws tells of all
    source = getattr(result, "_stacked", result)  # the components of a Mixture
    while type(source) is np.ndarray:
        source = source.base
    if isinstance(source, NoLogitsGaussian | NoLogitsDraws):
        raise InputError(NO_LOGITS)
    is_wrong = TargetDraws | SigmoidDraws if of_labels else TargetDraws | LabelDraws
    if type(result) is np.ndarray and isinstance(source, is_wrong):
        raise InputError(
            f"This array was made from the draws of a network for {task_of(source)!r}, and holds no logits of "
            f"{'labels' if of_labels else 'classes'}. Pass the draws as they are, without np.asarray."
        )


def _are_probabilities(values: np.ndarray) -> bool:
    return bool(((values >= 0) & (values <= 1)).all())


def label_task(shape: tuple[int, ...]) -> str:
    """The task of labels whose logits have `shape`."""
    return "binary" if shape[-1:] == (1,) else "multilabel"


def _in_units(layer: GaussianHead, inputs: np.ndarray) -> tuple[np.ndarray, np.ndarray, Link]:
    """The value in the targets' units, and a noise output with the link that gives its log variance in those units."""
    inputs, std = np.asarray(inputs, np.float64), layer.std.astype(np.float64)
    f, s = np.split(inputs, 2, axis=-1) if layer.log_var is None else (inputs, layer.log_var)
    if layer.link:
        return layer.mean + std * f, s, (*layer.link, ("add", 2 * np.log(std)))
    return layer.mean + std * f, np.broadcast_to(s + 2 * np.log(std), f.shape), ()
