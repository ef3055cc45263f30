"""From logits to labels that are each present or absent. Every label is a choice between two classes."""

from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, ClassVar

import numpy as np
from scipy.special import expit, log_expit

from pfplab.backend.points import POINTS
from pfplab.checks import as_int
from pfplab.distributions.gaussian import Gaussian, unchecked
from pfplab.errors import InputError
from pfplab.prediction.classes import ClassRows, Prediction, label_logits, predict_classes, two_classes
from pfplab.prediction.outputs import names_of

if TYPE_CHECKING:
    import pandas as pd
    from matplotlib.axes import Axes


@dataclass(frozen=True, eq=False, repr=False)
class LabelPrediction(ClassRows):
    """The probability of each of several labels, and its uncertainty in nats. `predict` makes one.

    `entropy`, `aleatoric` and `mutual_information` are as in `Prediction`, summed over an example's labels.
    Indexing selects examples.

    Attributes
    ----------
    log_odds : ndarray of shape (batch, k)
        The logit of `probs`, which is finite even where they round to 0 or 1.
    label_entropy, label_aleatoric, label_information : ndarray of shape (batch, k)
        The uncertainties of each label alone.
    class_names : tuple of str or None
        The network's names for the labels.
    """

    log_odds: np.ndarray
    label_entropy: np.ndarray
    label_aleatoric: np.ndarray
    label_information: np.ndarray

    _table_options: ClassVar = {"max_rows": 10, "float_format": "{:.4f}".format}

    @classmethod
    def of(cls, decisions: Prediction, labels: int) -> "LabelPrediction":
        """The inverse of `decisions`, for so many `labels`."""
        absent, present = decisions.log_probs.reshape(-1, 2).T
        fields = present - absent, decisions.entropy, decisions.aleatoric, decisions.mutual_information
        return cls(*(field.reshape(-1, labels) for field in fields))

    @property
    def decisions(self) -> Prediction:
        """A prediction of two classes, absent and present, with a row for each label of each example."""
        odds, uncertainties = self.log_odds.reshape(-1, 1), (self.label_entropy, self.label_aleatoric)
        return Prediction(log_expit(odds * [-1, 1]), *map(np.ravel, (*uncertainties, self.label_information)))

    @property
    def probs(self) -> np.ndarray:
        """The probability that each label is present, of shape (batch, k). A row need not sum to one."""
        return expit(self.log_odds)

    @property
    def log_probs(self) -> np.ndarray:
        return log_expit(self.log_odds)

    @property
    def labels(self) -> np.ndarray:
        """1 where a label is more likely present than absent, and else 0, of shape (batch, k)."""
        return (self.log_odds > 0).astype(np.intp)

    @property
    def entropy(self) -> np.ndarray:
        return self.label_entropy.sum(axis=1)

    @property
    def aleatoric(self) -> np.ndarray:
        return self.label_aleatoric.sum(axis=1)

    @property
    def mutual_information(self) -> np.ndarray:
        return self.label_information.sum(axis=1)

    @property
    def table(self) -> "pd.DataFrame":
        """One row for each example, with the names or else the numbers of the predicted labels, as text."""
        import pandas as pd

        uncertainties = {name: getattr(self, name) for name in ("entropy", "aleatoric", "mutual_information")}
        names = np.array(self.class_names or range(self.log_odds.shape[1])).astype(str)
        labels = [(", " if self.class_names else " ").join(names[present]) for present in self.log_odds > 0]
        return pd.DataFrame({"labels": labels, **uncertainties})

    def plot(self, index: int = 0, *, ax: "Axes | None" = None) -> Any:
        """Draw one example's probabilities. Returns `ax`, or without one a new figure."""
        from pfplab import plots
        from pfplab.plots.panels import axes_for

        if as_int(index, "index", minimum=0) >= len(self):
            raise InputError(f"There is no example {index}: the prediction has {len(self)}.")
        (target,), drawn = axes_for(ax)
        plots.probabilities({"Prediction": self.probs[index]}, ax=target, classes=self.class_names).set_xlabel("Label")
        target.set_title(f"Example {index}: mutual information {self.mutual_information[index]:.2g} nats")
        return drawn

    def __len__(self) -> int:
        return len(self.log_odds)

    def __repr__(self) -> str:
        return f"LabelPrediction(examples={len(self)}, labels={self.log_odds.shape[1]})"

    def _formatted(self) -> "pd.DataFrame":
        return self.table

    def _notes(self) -> list[str]:
        return [f"{self!r}, uncertainties in nats, summed over the labels"]


def predict_labels(result: Any, points: int = POINTS, link: str = "sobol") -> LabelPrediction:
    """`predict` for several labels."""
    logits = label_logits(result)
    if isinstance(logits, Gaussian):
        rows: Any = unchecked(logits.mean.reshape(-1, 1), logits.var.reshape(-1, 1))
    else:
        rows = logits.reshape(len(logits), -1, 1)
    decisions, labels = predict_classes(two_classes(rows), points=points, link=link), logits.shape[-1]
    return LabelPrediction.of(decisions, labels)._named(names_of(result, labels))


def as_outcomes(logits: np.ndarray) -> np.ndarray:
    """For k labels, the log probabilities of 2k outcomes: pick a label at random, and see whether it is present.

    The total variation between two of these distributions is the mean gap between the labels' probabilities.
    """
    return log_expit(np.concatenate([-logits, logits], axis=-1), dtype=np.float64) - np.log(logits.shape[-1])
