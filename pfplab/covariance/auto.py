"""``covariance="auto"``: sweep as far back as the network needs.

The network is tried in NumPy on a few fixed inputs. The shortest sweep that gives nearly the output variances of the
whole one is taken, so the choice depends on the layers, their means and their variances, and on nothing else.
Correlated weights are widest for inputs unlike the data, which those are. Such a network is swept from its first noise.
"""

import math
import warnings
from dataclasses import dataclass
from typing import Any

import numpy as np

from pfplab.backend import Moments, NumpyBackend
from pfplab.checks import Shape
from pfplab.covariance import diagonal, output
from pfplab.covariance.sweep import Sweep, correlated_inputs, record
from pfplab.errors import InputError, user_call, warn_user
from pfplab.layers import Layer
from pfplab.layers.traits import Gain, LinearMap, Matrix, Structure, Weights
from pfplab.network import Network, chunk_rows, layer_inputs
from pfplab.network.memory import is_first_time, once_for_each_network
from pfplab.network.rewrites import dropout_last
from pfplab.network.synthetic import smooth_noise

# A sweep that takes no more than the first is always made, and one that takes more than the second never is. Each
# is a multiple of the diagonal pass's work, or a number of multiply-adds if that is more.
_CHEAP, _AFFORDABLE = (0.15, 2e5), (32, 1e6)
# A sweep suffices if its variances are within this factor of the whole sweep's, and loses much beyond that one.
_ENOUGH, _MUCH = 1.06, 1.43
# The trial has fewer inputs, and then fewer directions, where it would take more multiply-adds, or the memory of
# more chunks of the ordinary pass, than this.
_TRIAL_WORK, _TRIAL_CHUNKS = 1e9, 16
_MOST_INPUTS, _MOST_DIRECTIONS, _FEWEST_DIRECTIONS = 8, 10, 3


@dataclass(frozen=True)
class Reach:
    """How far "auto" sweeps.

    Attributes
    ----------
    start : int
        The first layer that is swept. The number of layers means none.
    share : float
        The outputs' variance over that of the whole sweep, on the trial inputs.
    cuts_features : bool
        Whether it drops a correlation in a network with correlated weights, whose cost no trial can show.
    """

    start: int
    share: float
    cuts_features: bool = False

    @property
    def error(self) -> float:
        """The factor by which the variances are too small or too large."""
        return max(self.share, 1 / self.share)


@once_for_each_network
def reach_of(net: Network, uncertain: bool) -> Reach:
    """The choice for `net` in the order of `dropout_last`. An `uncertain` input is swept if that is affordable."""
    with warnings.catch_warnings(action="ignore"), np.errstate(all="ignore"):  # the pass itself will warn
        return _choose(Network(dropout_last(net.layers), net.input_shape), uncertain)


def warn_if_cut_short(net: Network, uncertain: bool) -> None:
    """Tell the user, once for each of their lines, if "auto" cannot afford the sweep that `net` needs."""
    reach = reach_of(net, uncertain)
    if (reach.error > _MUCH or reach.cuts_features) and is_first_time(net, "cut short", uncertain, user_call()):
        harm = f"their variances are about {reach.share:.2g} times what they should be"
        harm = "its correlated weights may then give far too much variance" if reach.cuts_features else harm
        warn_user(
            f"The network's {math.prod(net.output_shape):,} outputs are too many to sweep all of it by default, "
            f"and {harm}. {_remedy(net)}"
        )


def swept_from(net: Network, start: int, uncertain: bool = False) -> Any:
    """The mode that sweeps back to layer `start`."""
    # "output" is the sweep of a last matrix on independent vectors, in fewer steps.
    is_last = start == len(net.layers) - 1 and output.has_covariance(net) and not (uncertain and start == 0)
    return output if is_last or start == len(net.layers) else Sweep(start)


def _remedy(net: Network) -> str:
    adapting = " For one cheap pass, fit it to sampling with pfp.adapt." * bool(net.head.name)
    try:
        Sweep().working_size(net)
    except InputError:
        return f"Sample with pfp.compile_sampler.{adapting}"
    sweeping = "Pass covariance='sweep', which takes up to two plain passes for each output"
    return f"{sweeping}, or use pfp.compile_sampler.{adapting}"


def _choose(net: Network, uncertain: bool) -> Reach:
    shapes, count, outputs = net.shapes, len(net.layers), math.prod(net.output_shape)
    traits = [layer.known_structure(shape) for layer, shape in zip(net.layers, shapes, strict=False)]
    if not any(map(_mixes, traits)):
        return Reach(count, 1.0)
    works = [_work(layer, shape, outputs) for layer, shape in zip(net.layers, shapes, strict=False)]
    of_pass = 3 * sum(forward for forward, _ in works)
    # The cost of starting at each layer. A last matrix, as in "output", counts as free.
    costs = np.cumsum([0, *(backward for _, backward in reversed(works))])[::-1].astype(float)
    costs = np.maximum(costs - (costs[count - 1] if count and isinstance(traits[-1], Matrix) else 0), 0)
    cheap, most = (max(share * of_pass, least) for share, least in (_CHEAP, _AFFORDABLE))
    affordable = [i for i in range(count + 1) if costs[i] <= most] if outputs**2 <= most else [count]
    if uncertain and affordable[0] == 0:
        return Reach(0, 1.0)

    starts = [i for i in affordable if i == count or _mixes(traits[i])]
    start = min(i for i in starts if costs[i] <= cheap)
    try:
        if correlated_inputs(net.layers, net.input_shape):
            first = _first_noise(net, uncertain)
            return Reach(max(first, starts[0]), 1.0, any(map(_mixes, traits[first : min(starts[0], count - 1)])))
        trial = _Trial(net, traits, uncertain, of_pass)
    except Exception:  # a user's layer may refuse the trial's inputs in any way, and then nothing is known
        return Reach(starts[0], 1.0)
    if trial.whole is None:
        return Reach(count, 1.0)
    best = Reach(start, trial.share(start))
    while best.error > _ENOUGH and start > starts[0]:
        # Each try doubles the cost, so that all of them take about as long as the whole sweep.
        start = max((i for i in starts if i < start and costs[i] >= 2 * costs[start]), default=starts[0])
        longer = Reach(start, trial.share(start))
        best = longer if longer.error <= max(_ENOUGH, best.error / _ENOUGH) else best
    return best


def _first_noise(net: Network, uncertain: bool) -> int:
    """The position of the first layer whose output is random."""
    zeros = np.zeros((1, *net.input_shape))
    x = Moments(zeros, zeros if uncertain else None)
    for position, layer in enumerate(net.layers):
        if (x := diagonal.run(NumpyBackend(), [layer], x)).var is not None:
            return position
    return len(net.layers)


class _Trial:
    """The variances of a few directions of the outputs, on fixed inputs, by where the sweep starts."""

    def __init__(self, net: Network, traits: list[Structure | None], uncertain: bool, work: float) -> None:
        random, self._layers, self._ops = np.random.RandomState(0), net.layers, NumpyBackend()  # its stream is frozen
        # Layers that only standardise or rearrange the input are skipped, so that the inputs have the right scale.
        first = next((i for i, trait in enumerate(traits) if not _prepares(trait)), len(traits))
        sweeps = min(int(_TRIAL_WORK / (1 + work)), _TRIAL_CHUNKS * chunk_rows(net))
        count = max(1, min(sweeps // _MOST_DIRECTIONS, _MOST_INPUTS))
        most = max(_FEWEST_DIRECTIONS, min(sweeps, _MOST_DIRECTIONS))
        x = smooth_noise(random, count, net.shapes[first])
        self._inputs = [Moments(x, np.full(x.shape, 0.01) if uncertain else None)] * (first + 1)
        for layer in net.layers[first:]:
            self._inputs.append(diagonal.run(self._ops, [layer], self._inputs[-1]))
        self._first, self._directions = first, _trial_directions(random, count, most, net.output_shape)
        self.whole = self._variances(first) if self._inputs[-1].var is not None else None
        if self.whole is not None and not np.isfinite(self.whole).all():
            raise InputError("The trial's inputs lie outside of some layer's domain.")

    def share(self, start: int) -> float:
        """The variance from `start` over the whole sweep's: the mean for the outputs or for their differences."""
        assert self.whole is not None
        ratios = (self.whole if start <= self._first else self._variances(start)) / self.whole
        logs = [np.log(row[usable]).mean() for row in ratios if (usable := (row > 0) & np.isfinite(row)).any()]
        return math.exp(max(logs, key=abs, default=0.0))

    def _variances(self, start: int) -> np.ndarray:
        """As (2, inputs): summed over all outputs, and over their differences, which are all that a softmax sees."""
        tape, directions = record(self._ops, self._layers[start:], self._inputs[start]), self._directions
        parts = [
            tape.covariance(self._ops, directions),
            None if tape.fresh is None else self._ops.gram(directions, tape.fresh),
        ]
        cov = sum((part for part in parts if part is not None), np.zeros((len(tape.x.mean), 1, 1)))
        each = np.einsum("bii->bi", cov)
        return np.array([each.sum(axis=1), each[:, 1:].sum(axis=1)])


def _trial_directions(random: np.random.RandomState, count: int, most: int, shape: Shape) -> np.ndarray:
    """For each input, the mean of the outputs and then their differences: all, or a random projection of them."""
    from scipy.linalg import helmert  # slow to import

    if (outputs := math.prod(shape)) <= most:
        return helmert(outputs, full=True).reshape(1, outputs, *shape)
    signs = random.choice([-1.0, 1.0], (count, most - 1, outputs))
    differences = (signs - signs.mean(axis=2, keepdims=True)) / math.sqrt(most - 1)
    return np.concatenate([np.full((count, 1, outputs), outputs**-0.5), differences], 1).reshape(count, most, *shape)


def _work(layer: Layer, shape: Shape, outputs: int) -> tuple[int, int]:
    """The multiply-adds of the ordinary forward pass through `layer`, and of the sweep for `outputs` outputs."""
    forward = backward = 0
    for inner, before in layer_inputs([layer], shape):
        structure, after = inner.known_structure(before), inner.output_shape(before)
        products = math.prod(after) * (math.prod(structure.weight.shape[1:]) if isinstance(structure, Weights) else 1)
        forward += products
        backward += outputs * products
        if isinstance(structure, Weights):
            shared = math.prod(structure.weight.shape) if structure.is_shared(after) else 0
            backward += outputs * (products * bool(shared) + outputs * (shared + math.prod(before)))
    return forward, backward


def _mixes(trait: Structure | None) -> bool:
    """Whether starting before a layer can differ from starting after it."""
    return not isinstance(trait, Gain) or trait.shared is not None


def _prepares(trait: Structure | None) -> bool:
    return (isinstance(trait, Gain) and not trait.noisy) or (isinstance(trait, LinearMap) and not trait.pools)
