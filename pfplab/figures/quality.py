"""What the figures of a classifier's quality share: the methods that they compare, and the measures."""

from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

import numpy as np

from pfplab import metrics
from pfplab.distributions.gaussian import Gaussian
from pfplab.figures import intervals
from pfplab.figures.data import Dataset, images, training_digits
from pfplab.figures.study import Study
from pfplab.network import Network
from pfplab.plots.theme import DIAGONAL, PFP, SAMPLING
from pfplab.prediction import Prediction, predict

#: The axis label of each column.
LABELS = {
    "accuracy": "Accuracy (fraction)",
    "nll": "NLL (nats)",
    "auroc": "AUROC of mutual information (fraction)",
    "distance": "Distance from sampling (total variation)",
    "entropy": "Entropy (nats)",
    "aleatoric": "Aleatoric part (nats)",
    "mutual_information": "Mutual information (nats)",
}
UNCERTAINTIES = ("entropy", "aleatoric", "mutual_information")
_FEWEST_RUNS, _MOST_RUNS = 4, 16


class Method(NamedTuple):
    """A method's logits by role. `covariance` is the mode of a pass, and `draws` counts draws or members."""

    name: str
    logits: dict[str, Any]
    covariance: str = ""
    draws: int = 0

    @property
    def columns(self) -> dict[str, Any]:
        """The cells that name it in a table's row."""
        return {"method": self.name, "covariance": self.covariance, "draws": self.draws}

    def predict(self, role: str) -> Prediction:
        """The prediction. One member cannot tell the two parts of the entropy apart, so they are NaN."""
        found = predict(self.logits[role])
        unknown = np.full(len(found), np.nan)
        return Prediction(found.log_probs, found.entropy, unknown, unknown) if self.draws == 1 else found

    def logit_variance(self, role: str) -> np.ndarray:
        """Each example's mean over the classes. NaN for one member."""
        if isinstance(logits := self.logits[role], Gaussian):
            return logits.var.mean(axis=1)
        return logits.var(axis=0, ddof=1).mean(axis=1) if self.draws > 1 else np.full(logits.shape[1], np.nan)


def modes(study: Study) -> dict[str, str]:
    """The mode of each pass that a figure shows: the study's, and the published one if that is another."""
    return {PFP: study.covariance} | ({} if study.covariance == "diagonal" else {DIAGONAL: "diagonal"})


def passes(study: Study, net: Network, inputs: dict[str, np.ndarray]) -> Iterator[Method]:
    """The passes of `modes` on `inputs` by role."""
    for name, mode in modes(study).items():
        yield Method(name, {role: study.propagated(net, x, mode) for role, x in inputs.items()}, mode)


def own_methods(study: Study, net: Network, inputs: dict[str, np.ndarray], n: int | None = None) -> Iterator[Method]:
    """The passes, and sampling with `n` draws."""
    yield from passes(study, net, inputs)
    yield Method(SAMPLING, {role: study.sampled(net, x, n) for role, x in inputs.items()}, draws=n or study.draws)


def baselines(study: Study, roles: Sequence[str], n: int, splits: bool = True) -> Iterator[Method]:
    """The baselines that cover any of `roles`, on ``study.data(role, n)``. The figure `splits` the entropy, or not."""
    for name, logits in study.baseline_logits(roles, n).items():
        if logits:
            yield baseline(study, name, logits, splits)


def baseline(study: Study, name: str, logits: dict[str, np.ndarray], splits: bool = True) -> Method:
    """An outside method, with a remark for the note if it has too few members for the figure."""
    members = len(next(iter(logits.values())))
    if members == 1 and splits:
        study.remark(f"{name} has one member, and so no mutual information or logit variance.")
    return Method(name, logits, draws=members)


def scored_sets(study: Study, n: int) -> dict[str, Dataset]:
    """The familiar data, and the unfamiliar data if there are any."""
    return {role: study.data(role, n) for role in ("familiar", "unfamiliar") if role in study.roles}


def label_scores(prediction: Prediction, y: Any) -> dict[str, float]:
    """Accuracy and NLL, with their intervals."""
    accuracy = intervals.proportion(metrics.accuracy(prediction, y), len(y))
    return accuracy.columns("accuracy") | intervals.mean(-prediction.log_probs[np.arange(len(y)), y]).columns("nll")


def scores(method: Method, y: np.ndarray | None, reference: Prediction | None) -> dict[str, float]:
    """The measures that a method's logits allow, with intervals. `reference` is sampled on the familiar data."""
    familiar = method.predict("familiar")
    found = {"examples": len(familiar)} | ({} if y is None else label_scores(familiar, y))
    if "unfamiliar" in method.logits and method.draws != 1:
        unfamiliar = method.predict("unfamiliar").mutual_information
        found |= {"unfamiliar_examples": len(unfamiliar)}
        found |= intervals.auroc(familiar.mutual_information, unfamiliar).columns("auroc")
    if reference is not None:
        found |= intervals.mean(np.abs(familiar.probs - reference.probs).sum(axis=1) / 2).columns("distance")
    return found


def runs(draws: int) -> Iterator[tuple[int, int, slice]]:
    """Runs of 1, 2, 4, ... of so many `draws`: each one's size, number and draws. Those of one size share none."""
    for count in (1 << power for power in range((draws // _FEWEST_RUNS).bit_length())):
        for run in range(min(_MOST_RUNS, draws // count)):
            yield count, run, slice(run * count, (run + 1) * count)


def digits(study: Study, training: int, test: int) -> tuple[Dataset, Dataset]:
    """At most so many of MNIST's training and test images, whatever the study's own data."""
    whole = not study.quick
    found = {
        "training": training_digits(whole, study.download).sample(training, study.seed),
        "familiar": images("mnist", whole, study.download).sample(min(test, study.examples), study.seed),
    }
    study.used["data"].update(found)
    study.baseline_functions("this figure is of discrete networks", usable=False)
    return found["training"], found["familiar"]


def accuracy_of(scores: np.ndarray, y: Any) -> dict[str, float]:
    """Of each example's highest score, with an interval. A tie, as in a vote, counts as a random pick."""
    best = scores == scores.max(axis=1, keepdims=True)
    share = float(np.mean(best[np.arange(len(y)), y] / best.sum(axis=1)))
    return {"examples": len(y)} | intervals.proportion(share, len(y)).columns("accuracy")
