"""From logits to class probabilities and their uncertainty."""

import functools
from dataclasses import dataclass, fields
from typing import TYPE_CHECKING, Any, ClassVar, Self

import numpy as np

from pfplab.backend import NumpyBackend
from pfplab.backend.points import POINTS, as_point_count, point_offsets
from pfplab.checks import as_array, as_choice, as_int
from pfplab.chunks import FITS_CACHE, chunks_within
from pfplab.distributions.gaussian import Gaussian, unchecked
from pfplab.errors import InputError, warn_user
from pfplab.metrics.arguments import task_of
from pfplab.names import Names, as_positions
from pfplab.prediction.closed_forms import CLOSED_FORMS
from pfplab.prediction.expected_softmax import SoftmaxAverage, average_softmax
from pfplab.prediction.outputs import ScaledGaussian, check_logits, names_of
from pfplab.prediction.rows import Rows

if TYPE_CHECKING:
    import pandas as pd
    from matplotlib.axes import Axes

# `average_softmax` adapts its points with a matrix of classes by classes. More classes get a plain average.
_MOST_MOVED_CLASSES = 2048
# Probabilities sum to one this closely even after a detour through float16.
_SUM_TOLERANCE = 1e-3
_OVERFLOW = "The logits overflowed float64. Check the scale of the input and of the parameters."


class ClassRows(Rows):
    """A dataclass of arrays with a row for each example, which may know the names of its classes."""

    class_names: Names | None = None

    def _named(self, names: Names | None) -> Self:
        """For a prediction that has just been made."""
        vars(self)["class_names"] = names
        return self

    def _take(self, rows: Any) -> Self:
        arrays = (getattr(self, field.name)[rows] for field in fields(self))  # type: ignore[arg-type]
        return type(self)(*arrays)._named(self.class_names)


@dataclass(frozen=True, eq=False, init=False)
class Prediction(ClassRows):
    """Class probabilities and their uncertainty, in nats. `predict` makes one. Indexing selects examples.

    Attributes
    ----------
    log_probs : ndarray of shape (batch, k)
        Finite even where `probs` underflows to zero.
    entropy : ndarray of shape (batch,)
        The entropy of `probs`: the sum of the next two, which are NaN after a closed-form link.
    aleatoric : ndarray of shape (batch,)
        The mean entropy of a single draw's probabilities: noise in the data.
    mutual_information : ndarray of shape (batch,)
        How much the draws disagree: what the model does not know.
    class_names : tuple of str or None
        Those of the network.
    """

    log_probs: np.ndarray
    entropy: np.ndarray
    aleatoric: np.ndarray
    mutual_information: np.ndarray

    _table_options: ClassVar = {"max_rows": 10, "float_format": "{:.4f}".format}

    def __init__(
        self, log_probs: np.ndarray, entropy: np.ndarray, aleatoric: np.ndarray, mutual_information: np.ndarray
    ) -> None:
        # A frozen dataclass's own constructor would take a microsecond of the compiled `predict`.
        vars(self).update(
            log_probs=log_probs, entropy=entropy, aleatoric=aleatoric, mutual_information=mutual_information
        )

    @functools.cached_property
    def probs(self) -> np.ndarray:
        """Class probabilities, of shape (batch, k)."""
        return np.exp(self.log_probs)

    @property
    def labels(self) -> np.ndarray:
        """The number of each example's most probable class."""
        return as_positions(self.log_probs.argmax(axis=1), self.class_names)

    @property
    def table(self) -> "pd.DataFrame":
        """One row for each example. The label is the name of its class, where that is known."""
        import pandas as pd

        uncertainties = {name: getattr(self, name) for name in ("entropy", "aleatoric", "mutual_information")}
        labels = self.labels if self.class_names is None else np.array(self.class_names)[self.labels]
        return pd.DataFrame({"label": labels, "probability": self.probs.max(axis=1), **uncertainties})

    def plot(self, index: int = 0, *, ax: "Axes | None" = None) -> Any:
        """Draw one example's class probabilities. Returns `ax`, or without one a new figure."""
        from pfplab import plots
        from pfplab.plots.panels import axes_for

        if as_int(index, "index", minimum=0) >= len(self):
            raise InputError(f"There is no example {index}: the prediction has {len(self)}.")
        (target,), drawn = axes_for(ax)
        plots.probabilities({"Prediction": self.probs[index]}, ax=target, classes=self.class_names)
        split = f"aleatoric {self.aleatoric[index]:.2g} nats,\nmutual information {self.mutual_information[index]:.2g}"
        shown = f"entropy {self.entropy[index]:.2g}" if np.isnan(self.aleatoric[index]) else split
        target.set_title(f"Example {index}: {shown} nats")
        return drawn

    def __len__(self) -> int:
        return len(self.log_probs)

    def __repr__(self) -> str:
        return f"Prediction(examples={len(self)}, classes={self.log_probs.shape[1]})"

    def _formatted(self) -> "pd.DataFrame":
        return self.table

    def _notes(self) -> list[str]:
        return [f"{self!r}, uncertainties in nats"]


def predict_classes(logits: Any, *, points: int = POINTS, link: str = "sobol") -> Prediction:
    """`predict` for callers that need a classifier."""
    result, logits, points = logits, _as_logits(logits), as_point_count(points)
    names = names_of(result, logits.shape[-1])
    if as_choice(link, ("sobol", *CLOSED_FORMS), "link") != "sobol":
        return _closed_form(logits, link)._named(names)
    *arrays, unresolved = _average_in_chunks(logits, points)
    warn_if_unresolved(unresolved)
    return Prediction(*arrays)._named(names)


def _average_in_chunks(logits: Gaussian | np.ndarray, points: int) -> SoftmaxAverage:
    """The mean softmax of a checked Gaussian or of draws, a few examples at a time."""
    size, classes = logits.shape[-2:]
    # A Gaussian has about four times as many arrays alive as draws have.
    width = 4 * max(points, classes) if isinstance(logits, Gaussian) else len(logits)
    arrays = SoftmaxAverage(np.empty((size, classes)), *(np.empty(size) for _ in range(4)))
    for rows in chunks_within(size, width * classes, FITS_CACHE):
        with np.errstate(all="ignore"):
            if isinstance(logits, Gaussian):
                values = _integrate(logits[rows], points)
            else:
                values = _average(np.ascontiguousarray(logits[:, rows].transpose(1, 2, 0), np.float64))
        for array, value in zip(arrays, values, strict=True):
            if not np.isfinite(value).all():
                raise InputError(_OVERFLOW)
            array[rows] = value
    return arrays


class RoughInformationWarning(UserWarning):
    """The points are too few for the mutual information of some examples."""


def warn_if_unresolved(unresolved: np.ndarray) -> None:
    """Tell the user of the examples that `SoftmaxAverage.unresolved` marks."""
    if count := np.count_nonzero(unresolved):
        rows = "examples" if unresolved.ndim == 1 else "labels"
        warn_user(
            f"The mutual information of {count} of {unresolved.size} {rows} may be off by more than a tenth: "
            "their logits vary too widely, or are too many, for the points. "
            "pfp.predict(logits, points=16384) reaches further.",
            RoughInformationWarning,
        )


def _closed_form(logits: Gaussian | np.ndarray, link: str) -> Prediction:
    if not isinstance(logits, Gaussian):
        raise InputError(f"The link {link!r} needs a Gaussian, but these are draws. Leave out link to average them.")
    with np.errstate(over="ignore", invalid="ignore", under="ignore"):
        log_probs = _log_softmax(CLOSED_FORMS[link](logits))
        entropy = np.abs(np.exp(log_probs) * log_probs).sum(axis=1)
    if not np.isfinite(log_probs).all():
        raise InputError(_OVERFLOW)
    return Prediction(log_probs, entropy, np.full_like(entropy, np.nan), np.full_like(entropy, np.nan))


def _as_logits(result: Any) -> Gaussian | np.ndarray:
    """Checked logits, from a classifier's result or from plain values, which may turn out to be probabilities."""
    check_logits(result)
    if (task := task_of(result)) == "regression":
        raise InputError("This takes a classifier's logits, but the network ends in GaussianHead.")
    if task == "multilabel":
        raise InputError("This takes a classifier's logits, but these are of labels that do not exclude each other.")
    if task == "binary":
        return two_classes(label_logits(result))
    if task == "classes" and (kept := result._logits()) is not None:
        return _checked(kept)
    result = _checked(result)
    values = result.mean if isinstance(result, Gaussian) else result
    if not values.size or values.min() < 0 or np.abs(values.sum(axis=-1) - 1).max() > _SUM_TOLERANCE:
        return result
    if isinstance(result, Gaussian) and (result.var > values * (1 - values) + _SUM_TOLERANCE).any():
        return result  # no probability varies that much
    as_logits = "If they are logits, subtract 1 from all of them, which changes no prediction."
    if np.isin(values, (0, 1)).all():
        if not isinstance(result, Gaussian):  # a saturated softmax gives such draws
            warn_user(f"These zeros and ones count as logits, but may be probabilities. {as_logits}")
        return result
    if isinstance(result, Gaussian):
        raise InputError(
            "These means sum to one, so they look like probabilities, whose moments do not determine a prediction. "
            f"Pass the result of the network as it is, or run the network without its Softmax. {as_logits}"
        )
    warn_user(
        "These draws sum to one, so they count as probabilities and get no second softmax. "
        f"To say so, pass their logarithms. {as_logits}",
    )
    return np.log(np.maximum(result, np.finfo(result.dtype).smallest_subnormal), dtype=np.float64)


def label_logits(result: Any) -> Gaussian | np.ndarray:
    """Checked logits of labels, from a network's result or from plain values."""
    check_logits(result, of_labels=True)
    return _checked(result._logits() if task_of(result) else result, fewest=1)


def two_classes(logits: Gaussian | np.ndarray) -> Gaussian | np.ndarray:
    """One logit z as the logits (0, z) of two classes, less 1, so that they never look like probabilities."""
    if logits.shape[-1] != 1:
        raise InputError(
            f"A binary prediction takes one logit, but the shape is {logits.shape}. See task='multilabel'."
        )
    values = logits.mean if isinstance(logits, Gaussian) else logits
    pairs = np.concatenate([np.zeros_like(values), values], axis=-1, dtype=np.float64) - 1
    return unchecked(pairs, logits.var * [0, 1]) if isinstance(logits, Gaussian) else pairs


def _checked(logits: Any, fewest: int = 2) -> Gaussian | np.ndarray:
    if isinstance(logits, Gaussian):
        logits = logits[None] if len(logits.shape) == 1 else logits
        as_array(logits.mean, "The mean")  # the arrays may have been edited since the Gaussian was made
        as_array(logits.var, "The variance")
        if len(logits.shape) != 2:
            raise InputError(
                f"The logits must have shape (batch, classes), but have shape {logits.shape}. "
                "End the network with Dense or Flatten."
            )
    else:
        logits = as_array(logits, "The array of draws")
        if logits.ndim != 3 or not len(logits):
            raise InputError(
                f"Draws must have shape (n, batch, classes) with n at least 1, but have shape {logits.shape}. "
                "Write logits[None] for one draw of a batch, or draws[:, None] for draws of one example."
            )
    if logits.shape[-1] < fewest:
        raise InputError(
            f"A prediction needs a logit for each of at least 2 classes, but the shape is {logits.shape}. "
            "For one logit, pass task='binary'. For a regressor, pass its result as it is, or give noise."
        )
    return logits


def _integrate(logits: Gaussian, points: int) -> SoftmaxAverage:
    if isinstance(logits, ScaledGaussian):
        return _average(logits.mean[:, :, None] + logits.offsets(functools.partial(point_offsets, points=points)))
    ops, offsets, classes = NumpyBackend(), point_offsets(logits, points), logits.shape[1]
    if classes > _MOST_MOVED_CLASSES:
        average = _average(logits.mean[:, :, None] + offsets)
        return average._replace(unresolved=logits.var.max(axis=1) > 1)
    cov = logits.var[:, :, None] * np.eye(classes) if logits.cov is None else logits.cov
    return average_softmax(ops, ops.constant(logits.mean), ops.constant(cov), offsets)


def _log_softmax(logits: np.ndarray) -> np.ndarray:
    shifted = logits - logits.max(axis=1, keepdims=True)
    return shifted - np.log(np.exp(shifted).sum(axis=1, keepdims=True))


def _average(logits: np.ndarray) -> SoftmaxAverage:
    """Over equally likely logits of shape (examples, classes, points): NumPy reduces that layout fastest."""
    log_p = _log_softmax(logits)
    top = log_p.max(axis=2, keepdims=True)
    scaled = np.exp(log_p - top)
    log_mean = top + np.log(scaled.mean(axis=2, keepdims=True))
    p = scaled * np.exp(top)
    aleatoric = np.abs(p * log_p).sum(axis=1).mean(axis=1)
    # The mean divergence from the average, which unlike a difference of entropies is 0 for equal draws.
    information = np.maximum((p * (log_p - log_mean)).sum(axis=1).mean(axis=1), 0)
    return SoftmaxAverage(log_mean[:, :, 0], aleatoric + information, aleatoric, information, np.zeros(len(logits)))
