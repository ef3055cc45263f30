"""Variational training by sampling."""

import math
from typing import Any

import numpy as np
import pandas as pd
import torch
from tqdm.auto import tqdm

from pfplab.backend import Tensor
from pfplab.checks import as_array, as_int, as_number, check_size, first_index
from pfplab.errors import InputError
from pfplab.network import Network, as_batch, as_network, layer_inputs, run_forward
from pfplab.noise import INPUT_SITE, Noise
from pfplab.probabilities import without_softmax
from pfplab.training.backend import TorchBackend
from pfplab.training.posterior import Posterior
from pfplab.training.result import TrainingResult


@torch.enable_grad()
def train(
    net: Network,
    x: Any,
    y: Any,
    *,
    epochs: int = 10,
    batch_size: int = 128,
    learning_rate: float = 3e-3,
    kl_weight: float = 1.0,
    prior_std: float = 1.0,
    freeze_after: int | None = None,
    seed: int = 0,
    progress: bool = True,
) -> TrainingResult:
    """Fit a classifier's means and variances by variational inference, in float32.

    Adam minimises ``E[-log p(y | x)] + kl_weight·KL(posterior ‖ prior)/len(x)``, with the expectation
    estimated from one draw a step. Parameters without variance are fitted as points and keep none.

    Parameters
    ----------
    net : Network
        The starting point, which is not changed. Its outputs are the logits of the classes, or their `Softmax`.
    x : array_like or Gaussian
        The examples. A Gaussian is drawn anew each time.
    y : array_like
        A class for each example, counted from 0.
    epochs, batch_size : int
    learning_rate : float
        The first step's rate. It falls to zero along half a cosine.
    kl_weight : float
        1 gives the evidence lower bound. Less trusts the data more and narrows the posterior.
    prior_std : float
        The prior of every Gaussian entry is N(0, prior_std²).
    freeze_after : int, optional
        For this many epochs (by default all), batch norms use each batch's moments and update their
        running statistics. After that they use the running statistics, as the trained network does.
    seed : int
        Decides the order of the examples and the draws.
    progress : bool
        Show a progress bar once the run has taken a second.

    Returns
    -------
    TrainingResult
        The trained ``.network``, and a ``.history`` with one row an epoch.
    """
    x = as_batch(x, as_network(net).input_shape)
    size = x.shape[0]
    labels = _as_labels(y, size, net)
    epochs, batch_size = as_int(epochs, "epochs"), min(as_int(batch_size, "batch_size"), size)
    learning_rate, prior_std = _as_positive(learning_rate, "learning_rate"), _as_positive(prior_std, "prior_std")
    kl_weight, noise = as_number(kl_weight, "kl_weight", minimum=0), Noise(seed)
    freeze_after = None if freeze_after is None else as_int(freeze_after, "freeze_after", minimum=0)
    activations = sum(math.prod(layer.output_shape(shape)) for layer, shape in layer_inputs(net, net.input_shape))
    check_size((batch_size, activations), "A batch's activations", itemsize=4, remedy="Lower batch_size.")

    posterior = Posterior(net)
    if not posterior.factors:
        raise InputError("The network has no parameters to train. Add a layer such as Dense.")
    to_logits = without_softmax(posterior.template).layers
    rng = np.random.default_rng(seed)
    ops = TorchBackend(posterior.lookup, torch.Generator().manual_seed(int(rng.integers(1 << 63))))
    optimiser = torch.optim.Adam(posterior.parameters(), learning_rate, fused=True)
    steps_an_epoch = math.ceil(size / batch_size)
    steps = epochs * steps_an_epoch

    history = []
    with tqdm(total=steps, unit="step", desc="Training", delay=1, leave=False, disable=not progress) as bar:
        for epoch in range(epochs):
            if epoch == freeze_after:
                posterior.freeze_statistics()
            totals = np.zeros(4)
            batches = np.array_split(rng.permutation(size), steps_an_epoch)
            for step, rows in enumerate(batches, epoch * steps_an_epoch):
                inputs = ops.constant(noise.values(INPUT_SITE, range(step, step + 1), x[rows])[0])
                logits = run_forward(ops, to_logits, inputs)
                nll, kl = torch.nn.functional.cross_entropy(logits, labels[rows]), posterior.kl(prior_std) / size
                loss = nll + kl_weight * kl
                _check_finite(loss, epoch)
                _descend(optimiser, loss, learning_rate * (1 + math.cos(math.pi * step / steps)) / 2)
                accuracy = (logits.argmax(1) == labels[rows]).double().mean()
                totals += len(rows) * np.array([value.item() for value in (loss, nll, kl, accuracy)])
                bar.update()
            history.append(dict(zip(("loss", "nll", "kl", "accuracy"), totals / size, strict=True)))
            bar.set_postfix(history[-1], refresh=False)
    _check_finite(posterior.kl(prior_std), epochs - 1)  # no loss has seen the last step
    return TrainingResult(posterior.network(), pd.DataFrame(history, pd.RangeIndex(1, epochs + 1, name="epoch")))


def _check_finite(loss: Tensor, epoch: int) -> None:
    if not loss.isfinite():
        raise InputError(
            f"Training diverged in epoch {epoch + 1}: the loss is {loss.item()}. "
            "Lower learning_rate, or check the scale of the input."
        )


def _descend(optimiser: torch.optim.Optimizer, loss: Tensor, rate: float) -> None:
    for group in optimiser.param_groups:
        group["lr"] = rate
    optimiser.zero_grad()
    loss.backward()
    optimiser.step()


def _as_positive(value: Any, what: str) -> float:
    if as_number(value, what) <= 0:
        raise InputError(f"{what} must be positive, but is {value!r}.")
    return float(value)


def _as_labels(y: Any, size: int, net: Network) -> Tensor:
    if len(net.output_shape) != 1 or net.output_shape[0] < 2:
        raise InputError(
            f"Training needs one logit for each of two or more classes, but the output has shape {net.output_shape}. "
            "End the network with Flatten() and a Dense layer."
        )
    if not size:
        raise InputError("Training needs at least one example, but the input is empty.")
    labels, classes = np.atleast_1d(as_array(y, "The array of labels")), net.output_shape[0]
    if labels.shape != (size,):
        raise InputError(f"The labels must have shape ({size},), a class for each example, but have {labels.shape}.")
    if (unknown := ~np.isin(labels, np.arange(classes))).any():
        (index,) = first_index(unknown)
        raise InputError(f"Labels must be classes from 0 to {classes - 1}, but label {index} is {labels[index]:g}.")
    return torch.from_numpy(labels.astype(np.int64))
