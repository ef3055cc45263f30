"""How each task's predictions are put into words and bars."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from pfplab.errors import InputError
from pfplab.network import Network
from pfplab.plots.dashboard.canvas import rounded
from pfplab.plots.dashboard.outputs import Answer, Titles
from pfplab.plots.theme import MAX_SHOWN, shown_classes


class ClassesView:
    """One of several classes. `target` matters to regressors alone, and a `p` is a prediction.

    Attributes
    ----------
    names : list of str
        Of the classes, labels or targets.
    row_names : list of str
        Of the outputs.
    """

    titles = Titles(
        "Logits", "Logit (nats)", "Prediction", "Probability", "Uncertainty (nats)", "Aleatoric + mutual information"
    )
    quantity, wrong, things = "Mutual information (nats)", "misclassified", "classes"

    def __init__(self, outputs: int, names: Any) -> None:
        self.names = self.row_names = self._as_names(names, outputs)
        self.row_count = min(outputs, MAX_SHOWN)

    def rows(self, predictions: Sequence[Any], target: int) -> np.ndarray:
        """The outputs to show for one example."""
        return shown_classes(np.max([p.probs[0] for p in predictions], axis=0))

    def answer(self, p: Any, rows: np.ndarray) -> Answer:
        aleatoric, information = p.aleatoric[0], p.mutual_information[0]
        bars = np.column_stack([np.zeros(len(rows)), p.probs[0, -len(self.row_names) :][rows]])
        return Answer(self._words(p), bars, aleatoric, information, f"{aleatoric:.2g} + {information:.2g}")

    def scale(self, answers: Sequence[Answer], y: Any, target: int) -> tuple[tuple[float, float], float | None]:
        """The ends of the bars' axis, and the place of the truth `y` on it."""
        return (0, 1), None

    def truth(self, y: Any, target: int) -> str:
        return self.names[y]

    def information(self, p: Any, target: int) -> np.ndarray:
        """Each example's `quantity`."""
        return p.mutual_information

    def uncertainty(self, p: Any, target: int) -> np.ndarray:
        return p.entropy

    def wrongness(self, p: Any, y: np.ndarray, target: int) -> np.ndarray:
        """Above 0 where an example is `wrong`, and the larger the surer the prediction was."""
        return p.log_probs.max(axis=1) - p.log_probs[np.arange(len(p)), y]

    def _words(self, p: Any) -> str:
        return f"{self.names[p.labels[0]]} ({p.probs[0].max():.1%})"

    def _as_names(self, names: Any, count: int) -> list[str]:
        if names is None:
            return [str(k) for k in range(count)]
        if isinstance(names, str) or not hasattr(names, "__len__") or len(names) != count:
            raise InputError(f"classes must list a name for each of the network's {count} {self.things}.")
        return [str(name) for name in names]


class BinaryView(ClassesView):
    """Two classes, and the one logit of the second."""

    def __init__(self, outputs: int, names: Any) -> None:
        super().__init__(2, names)
        self.row_names, self.row_count = self.names[1:], 1

    def rows(self, predictions: Sequence[Any], target: int) -> np.ndarray:
        return np.arange(1)


class LabelsView(ClassesView):
    """Labels that are each present or absent."""

    wrong, things = "has a wrong label", "labels"

    def truth(self, y: Any, target: int) -> str:
        return ", ".join(self.names[k] for k in np.flatnonzero(y)) or "no label"

    def wrongness(self, p: Any, y: np.ndarray, target: int) -> np.ndarray:
        return (p.log_odds * (1 - 2 * y)).max(axis=1)

    def _words(self, p: Any) -> str:
        return self.truth(p.labels[0], 0)


class RegressionView(ClassesView):
    """One target at a time, since each has its own units."""

    titles = Titles("Value without noise", "Target", "95% interval", "Target", "Variance", "Aleatoric² + epistemic²")
    quantity, wrong, things = "Epistemic deviation", "outside the 95% interval", "targets"

    def __init__(self, outputs: int, names: Any) -> None:
        super().__init__(outputs, names)
        self.row_count = 1

    def rows(self, predictions: Sequence[Any], target: int) -> np.ndarray:
        return np.array([target])

    def answer(self, p: Any, rows: np.ndarray) -> Answer:
        at, ends = (0, rows[0]), np.column_stack([end[0, rows] for end in p.interval(0.95)])
        noise, doubt = p.aleatoric_var[at], p.epistemic_var[at]
        digits = int(np.clip(np.log10((abs(p.mean[at]) + p.std[at]) / p.std[at]) + 3, 3, 9))
        words = f"{p.mean[at]:.{digits}g} ± {rounded(p.std[at])} (std)"
        return Answer(words, ends, noise, doubt, f"{rounded(noise**0.5)}² + {rounded(doubt**0.5)}²")

    def scale(self, answers: Sequence[Answer], y: Any, target: int) -> tuple[tuple[float, float], float | None]:
        truth = None if y is None else float(y[target])
        ends = [*(end for answer in answers for end in answer.bars.ravel()), *([] if truth is None else [truth])]
        margin = 0.1 * np.ptp(ends) or 1.0
        return (min(ends) - margin, max(ends) + margin), truth

    def truth(self, y: Any, target: int) -> str:
        return f"{y[target]:.6g}"

    def information(self, p: Any, target: int) -> np.ndarray:
        return np.sqrt(p.epistemic_var[:, target])

    def uncertainty(self, p: Any, target: int) -> np.ndarray:
        return p.std[:, target]

    def wrongness(self, p: Any, y: np.ndarray, target: int) -> np.ndarray:
        return np.abs(p.cdf(y)[:, target] - 0.5) - 0.95 / 2


_VIEWS: dict[Any, type[ClassesView]] = {
    "classes": ClassesView,
    "binary": BinaryView,
    "multilabel": LabelsView,
    "regression": RegressionView,
}


def view_of(net: Network, names: Any) -> ClassesView:
    """The view of the network's task, with `names` for its classes, labels or targets."""
    return _VIEWS[net.head.name](net.head.shape[0], names)
