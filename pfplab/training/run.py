"""A training run in progress: its epochs, and the state that passes from one to the next."""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np
import torch

from pfplab.backend import Moments, Tensor
from pfplab.distributions import Gaussian
from pfplab.errors import InputError
from pfplab.files.envelope import Arrays
from pfplab.layers import Layer
from pfplab.network import Network, run_forward
from pfplab.network.tasks import task_head
from pfplab.prediction.head import TaskHead
from pfplab.propagation import run_moments
from pfplab.sampling.noise import INPUT_SITE, Noise
from pfplab.training.backend import TorchBackend
from pfplab.training.devices import CPU
from pfplab.training.discrete import run_local
from pfplab.training.divergence import broken_output, broken_parameter, diverged, layer_name
from pfplab.training.posterior import MeanField
from pfplab.training.settings import RunSettings


@dataclass(frozen=True)
class Examples:
    """Checked inputs, and their targets as the loss takes them. They go to the device a batch at a time."""

    x: np.ndarray | Gaussian
    y: Tensor


class Run:
    """The posterior, optimiser, generators and history of a run. `state` and `restore` save and resume them."""

    def __init__(self, net: Network, settings: RunSettings, device: torch.device = CPU) -> None:
        self.settings, self.device, self.posterior = settings, device, MeanField(net, settings.about_weights).to(device)
        if not self.posterior.factors:
            raise InputError("The network has no parameters to train. Add a layer such as Dense.")
        self.head = task_head(self.posterior.template, "Training")
        self.history: list[dict[str, float]] = []
        self._rng, self._noise = np.random.default_rng(settings.seed), Noise(settings.seed)
        self._generator = torch.Generator().manual_seed(int(self._rng.integers(1 << 63)))
        self._ops = TorchBackend(self.posterior.lookup, self._generator, device=device)
        noise, logits = self.posterior.noise(), self.posterior.logits()
        others = [tensor for tensor in self.posterior.parameters() if tensor not in {*noise, *logits}]
        self._optimiser = torch.optim.Adam([{"params": group} for group in (others, noise, logits)], fused=True)
        self.is_discrete = bool(logits)

    def examples(self, x: np.ndarray | Gaussian, y: Any) -> Examples:
        """A checked batch `x` with its targets."""
        return Examples(x, torch.from_numpy(self.head.loss_targets(y, x.shape[0])))

    def batches(self, data: Examples) -> int:
        """The steps in one pass over `data`."""
        return math.ceil(len(data.y) / self.settings.batch_size)

    def epoch(self, data: Examples, validation: Examples | None, after_step: Callable[[], Any]) -> None:
        """Pass over `data` once, and add a row to the history."""
        settings, epoch, size, steps = self.settings, len(self.history), len(data.y), self.batches(data)
        if settings.is_frozen(epoch):
            self.posterior.freeze_statistics()
        totals = np.zeros(4)
        for step, rows in enumerate(np.array_split(self._rng.permutation(size), steps), epoch * steps):
            x, draws = self._input(data, rows, step), self._generator.get_state()
            nll, score = self._loss(self.head, self._ops, x, data.y[rows])
            kl = self.posterior.kl(settings.prior_std, settings.prior) / size
            loss = nll + settings.kl_weight_at(step / steps) * kl
            if not loss.isfinite():
                self._generator.set_state(draws)
                raise diverged(epoch, self._cause(x))
            self._descend(loss, settings.rates_at(step / steps))
            totals += len(rows) * np.array([value.item() for value in (loss, nll, kl, score)])
            after_step()
        if cause := broken_parameter(self.posterior):  # no loss has seen the last step
            raise diverged(epoch, cause)
        *terms, score = (totals / size).tolist()
        row = dict(zip(("loss", "nll", "kl"), terms, strict=True))
        row[self.head.metric] = self.head.epoch_score(score)
        self.history.append(row if validation is None else row | self._validate(validation))

    def state(self) -> tuple[dict[str, Any], Arrays]:
        """What `restore` needs, as plain values and arrays. Nothing in it depends on the device."""
        tensors = {f"posterior.{name}": value for name, value in self.posterior.named_parameters()}
        for index, slots in self._optimiser.state_dict()["state"].items():
            tensors |= {f"adam.{index}.{name}": value for name, value in slots.items()}
        arrays = {name: value.numpy(force=True) for name, value in tensors.items()}
        arrays |= {"draws": self._generator.get_state().numpy(), **self.posterior.statistics()}
        return {"history": self.history, "order": self._rng.bit_generator.state}, arrays

    @torch.no_grad()
    def restore(self, values: dict[str, Any], arrays: Arrays) -> None:
        """Continue from the `state` of a run of the same network and settings."""
        self.history, self._rng.bit_generator.state = values["history"], values["order"]
        self._generator.set_state(torch.tensor(arrays["draws"]))
        self.posterior.restore_statistics(arrays)
        for name, parameter in self.posterior.named_parameters():
            parameter.copy_(torch.tensor(arrays[f"posterior.{name}"]))
        adam = self._optimiser.state_dict()
        for key, array in arrays.items():
            if key.startswith("adam."):
                _, index, name = key.split(".")
                adam["state"].setdefault(int(index), {})[name] = torch.tensor(array)
        self._optimiser.load_state_dict(adam)

    def _input(self, data: Examples, rows: np.ndarray, step: int) -> Moments:
        x = data.x[rows]
        if self.settings.method == "sampling":
            x = self._noise.values(INPUT_SITE, range(step, step + 1), x)[0]
        return self._ops.read(x)

    def _pass(self, ops: TorchBackend, layers: Sequence[Layer], x: Moments) -> Moments:
        if self.settings.method == "pfp":
            return run_moments(ops, layers, x, self.head.loss_covariance)
        return Moments(ops.drawn(run_local(ops, layers, x)) if self.is_discrete else run_forward(ops, layers, x.mean))

    def _loss(self, head: TaskHead, ops: TorchBackend, x: Moments, y: Tensor) -> tuple[Tensor, Tensor]:
        return head.loss(ops, self._pass(ops, head.layers, x), y.to(self.device))

    def _descend(self, loss: Tensor, rates: tuple[float, ...]) -> None:
        for group, rate in zip(self._optimiser.param_groups, rates, strict=True):
            group["lr"] = rate
        self._optimiser.zero_grad()
        loss.backward()
        self._optimiser.step()

    @torch.no_grad()
    def _validate(self, data: Examples) -> dict[str, float]:
        """Score the network as it would be returned. It has its own generator, so training is not affected."""
        head = task_head(self.posterior.network(), "Training")
        ops, totals = TorchBackend(generator=torch.Generator().manual_seed(0), device=self.device), np.zeros(2)
        for step, rows in enumerate(np.array_split(np.arange(len(data.y)), self.batches(data))):
            scores = self._loss(head, ops, self._input(data, rows, step), data.y[rows])
            totals += len(rows) * np.array([value.item() for value in scores])
        nll, score = (totals / len(data.y)).tolist()
        return {"validation_nll": nll, f"validation_{head.metric}": head.epoch_score(score)}

    @torch.no_grad()
    def _cause(self, x: Moments) -> str:
        layers = self.posterior.template.layers
        return (
            broken_parameter(self.posterior)
            or broken_output(partial(self._pass, self._ops), self.head.layers, x)
            or f"the loss overflowed after {layer_name((len(layers) - 1,), layers[-1])}"
        )
