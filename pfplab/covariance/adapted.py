"""``covariance="auto"`` with repairs: another order of the layers, and what `pfplab.adapt` has fitted."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

from pfplab.backend import Backend, Moments
from pfplab.covariance import shared
from pfplab.covariance.auto import swept_from
from pfplab.covariance.sweep import Sweep
from pfplab.layers import Layer
from pfplab.layers.adapted import AveragedWeights, LargestMeanPool
from pfplab.network import Network, Path
from pfplab.network.adaptation import Adaptation
from pfplab.network.rewrites import dropout_last

# The term of a weighted sum's variance that each kind of shortcut changes.
_TERMS = {"own": "weight", "passed": "input"}


@dataclass(frozen=True)
class Adapted:
    """The mode that applies `fit`."""

    fit: Adaptation
    takes_covariance = False

    def run(self, ops: Backend, layers: Sequence[Layer], x: Moments) -> Moments:
        mode, net = self._plan(Network(layers, x.mean.shape[1:]))
        out, factor = mode.run(ops, net.layers, x), self.fit.variance_factor
        if factor == 1:
            return out
        return Moments(out.mean, *(None if part is None else factor * part for part in (out.var, out.cov)))

    def has_covariance(self, net: Network) -> bool:
        mode, net = self._plan(net)
        return mode.has_covariance(net)

    def working_size(self, net: Network) -> int:
        mode, net = self._plan(net)
        return mode.working_size(net)

    def _plan(self, net: Network) -> tuple[Any, Network]:
        front, back = split_at_start(net, self.fit)
        net = Network((*front, *back), net.input_shape)
        if self.fit.covariance == "shared":
            return shared, net
        if self.fit.factors is not None:
            return Sweep(len(front), self.fit.factors), net
        return swept_from(net, len(front), thinned=self.fit.thinned), net


def split_at_start(net: Network, fit: Adaptation) -> tuple[tuple[Layer, ...], tuple[Layer, ...]]:
    """The layers that `fit` runs, with its stand-ins: those before its `start`, and the rest."""
    layers = dropout_last(net.layers) if fit.reordered else net.layers
    front = with_stand_ins(layers[: fit.start], fit)
    return front, with_stand_ins(layers, fit)[len(front) :]


def with_stand_ins(layers: Sequence[Layer], fit: Adaptation, prefix: Path = ()) -> tuple[Layer, ...]:
    """`layers` with the corrections of `fit` between them, and its shortcuts in their places."""

    def correction_at(position: int) -> list[Layer]:
        return [fit.corrections[path]] if (path := (*prefix, position)) in fit.corrections else []

    result = correction_at(0)
    for position, layer in enumerate(layers):
        path = (*prefix, position)
        if branches := {name: with_stand_ins(branch, fit, (*path, name)) for name, branch in layer.branches().items()}:
            layer = layer.with_branches(branches)
        pools_first = (path, "pool") in fit.shortcuts
        result.insert(len(result) - pools_first, _with_shortcuts(layer, path, fit))
        result += correction_at(position + 1)
    return tuple(result)


def _with_shortcuts(layer: Layer, path: Path, fit: Adaptation) -> Layer:
    over_window, of_rank_one = (
        frozenset(term for kind, term in _TERMS.items() if (path, kind + ending) in fit.shortcuts)
        for ending in ("", "-rank")
    )
    if over_window or of_rank_one:
        return AveragedWeights(layer, over_window, of_rank_one)
    return LargestMeanPool(layer) if (path, "largest") in fit.shortcuts else layer
