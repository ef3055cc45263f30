"""The choices that decide a training run, checked."""

import math
from dataclasses import dataclass
from typing import Any

from pfplab.checks import as_choice, as_int, as_number, as_positive
from pfplab.errors import InputError
from pfplab.network import Network
from pfplab.training.priors import PRIORS

METHODS = ("sampling", "pfp")

EPOCHS, _LEARNING_RATE = 10, 3e-3

# Adam moves a parameter by about the learning rate a step, so a fit needs steps however few the examples are.
_LEAST_STEPS = 1000
# A regressor's noise starts at the targets' deviation. With fewer steps than this it needs a higher rate to converge.
_REGRESSION_STEPS, _REGRESSION_RATE = 3000, 0.03
# A regressor with more parameters gets a lower rate, or the prior widens its posterior before the data are fitted.
_REGRESSION_PARAMETERS = 500


@dataclass
class RunSettings:
    """What a resumed run must repeat: the arguments of `pfplab.training.train`, and what it chose itself."""

    method: str
    epochs: int
    batch_size: int
    learning_rate: float
    kl_weight: float
    kl_warmup: int
    prior: str
    prior_std: float
    freeze_after: int | None
    seed: int
    logit_rate: float = 0.05
    #: Whether point weights get a posterior and a prior about their values.
    about_weights: bool = False
    noise_rate: float | None = None

    def __post_init__(self) -> None:
        self.method, self.prior = as_choice(self.method, METHODS, "method"), as_choice(self.prior, PRIORS, "prior")
        self.epochs, self.batch_size = as_int(self.epochs, "epochs"), as_int(self.batch_size, "batch_size")
        self.learning_rate = as_positive(self.learning_rate, "learning_rate")
        self.logit_rate = as_positive(self.logit_rate, "logit_rate")
        self.prior_std = as_positive(self.prior_std, "prior_std")
        self.kl_weight = as_number(self.kl_weight, "kl_weight", minimum=0)
        self.kl_warmup, self.seed = as_int(self.kl_warmup, "kl_warmup", minimum=0), as_int(self.seed, "seed", minimum=0)
        if self.freeze_after is not None:
            self.freeze_after = as_int(self.freeze_after, "freeze_after", minimum=0)
        elif self.about_weights:  # the weights were trained for these statistics
            self.freeze_after = 0
        if self.kl_warmup > self.epochs:
            raise InputError(
                f"kl_warmup is {self.kl_warmup} epochs but the run has {self.epochs}, so the KL term would never "
                "reach kl_weight. Lower kl_warmup."
            )

    def rates_at(self, epochs_done: float) -> tuple[float, float, float]:
        """The learning rate, that of a constant noise and that of the logits. All fall to zero along half a cosine."""
        share = (1 + math.cos(math.pi * epochs_done / self.epochs)) / 2
        return self.learning_rate * share, (self.noise_rate or self.learning_rate) * share, self.logit_rate * share

    def kl_weight_at(self, epochs_done: float) -> float:
        """The weight of the KL term, which rises from zero along a line."""
        return self.kl_weight * (min(1, epochs_done / self.kl_warmup) if self.kl_warmup else 1)

    def is_frozen(self, epoch: int) -> bool:
        """Whether batch norms keep their statistics in this epoch, counted from 0."""
        return self.freeze_after is not None and epoch >= self.freeze_after


def default_schedule(net: Network, examples: int, batch_size: int, epochs: int | None) -> dict[str, Any]:
    """The epochs, the rates and the warm-up. They depend on the network and the data only without `epochs`."""
    usual = {"epochs": epochs, "learning_rate": _LEARNING_RATE, "kl_warmup": 0}
    if epochs is not None:
        return usual
    batches = math.ceil(examples / as_int(batch_size, "batch_size"))
    epochs = max(EPOCHS, math.ceil(_LEAST_STEPS / batches))
    if not net.head.is_continuous or EPOCHS * batches >= _REGRESSION_STEPS:
        return usual | {"epochs": epochs}
    count = sum(math.prod(each.shape) for _, layer in net.walk() for each in layer.parameters().values())
    rate = max(_LEARNING_RATE, _REGRESSION_RATE / math.sqrt(max(1, count / _REGRESSION_PARAMETERS)))
    return {"epochs": epochs, "learning_rate": rate, "noise_rate": _REGRESSION_RATE, "kl_warmup": epochs}
