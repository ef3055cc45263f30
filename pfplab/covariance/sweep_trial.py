"""How much of the whole sweep's variance a shorter sweep finds, measured on a few fixed inputs."""

import math

import numpy as np

from pfplab.backend import Moments, NumpyBackend, Tensor
from pfplab.backend.tensors import total
from pfplab.checks import Shape
from pfplab.covariance import diagonal
from pfplab.covariance.tape import record, summed_noise
from pfplab.errors import InputError
from pfplab.layers.traits import Structure
from pfplab.network import Network, chunk_rows, indices_of
from pfplab.network.synthetic import has_steps, smooth_inputs, smooth_noise

# The trial has fewer inputs, and then fewer directions, where it would take more multiply-adds, or the memory of
# more chunks of the ordinary pass, than this.
_TRIAL_WORK, _TRIAL_CHUNKS = 1e9, 16
_MOST_INPUTS, _MOST_DIRECTIONS, _FEWEST_DIRECTIONS = 8, 10, 3


class SweepTrial:
    """The variances of a few directions of the outputs, on fixed inputs, by where the sweep starts."""

    def __init__(self, net: Network, structures: list[Structure | None], uncertain: bool, work: float) -> None:
        random, self._layers, self._ops = np.random.RandomState(0), net.layers, NumpyBackend()  # its stream is frozen
        # Layers that only standardise or rearrange the input are skipped, so that the inputs have the right scale.
        first = next((i for i, each in enumerate(structures) if not _prepares(each)), len(structures))
        sweeps = min(int(_TRIAL_WORK / (1 + work)), _TRIAL_CHUNKS * chunk_rows(net))
        count = max(1, min(sweeps // _MOST_DIRECTIONS, _MOST_INPUTS))
        most = max(_FEWEST_DIRECTIONS, min(sweeps, _MOST_DIRECTIONS))
        shape = net.shapes[first]
        x = smooth_inputs(random, count, net) if shape == net.input_shape else smooth_noise(random, count, shape)
        if len(shape) != 3 and has_steps(net):  # the noise of shared weights adds up if steps are alike
            x = (x + 1) / math.sqrt(2)
        indices = indices_of(Network(net.layers[first:], shape))
        x = indices.filled(x)
        self._inputs = [Moments(x, np.full(x.shape, 0.01) * ~indices.mask if uncertain else None)] * (first + 1)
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

    def thinning_error(self, start: int) -> float:
        """The relative error, as a root mean square, that thinning gives the variances of a sweep from `start`.

        It is that of single outputs or of their differences, since a sum of many outputs would average it away.
        """
        _, count, *shape = self._directions.shape
        chosen = np.linspace(0, math.prod(shape) - 1, count).round()
        outputs = (chosen[:, None] == np.arange(math.prod(shape))).reshape(1, count, *shape).astype(float)
        exact, thinned = (self._covariance(max(start, self._first), outputs, thins) for thins in (False, True))
        pairs = zip(_single_and_paired(thinned), _single_and_paired(exact), strict=True)
        return max(math.sqrt(np.mean((a[b > 0] / b[b > 0] - 1) ** 2)) if b.any() else 0.0 for a, b in pairs)

    def _variances(self, start: int) -> np.ndarray:
        """As (2, inputs): summed over all outputs, and over their differences, which are all that a softmax sees."""
        each = np.einsum("bii->bi", self._covariance(start, self._directions))
        return np.array([each.sum(axis=1), each[:, 1:].sum(axis=1)])

    def _covariance(self, start: int, directions: np.ndarray, thins: bool = False) -> Tensor:
        tape = record(self._ops, self._layers[start:], self._inputs[start], thins=thins)
        return total(np.zeros((len(tape.x.mean), 1, 1)), summed_noise(self._ops, [tape], directions, thins=thins))


def _single_and_paired(cov: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The variances of the outputs, and of the difference of each two."""
    var = np.einsum("bii->bi", cov)
    return var, var[:, None] + var[:, :, None] - 2 * cov


def _trial_directions(random: np.random.RandomState, count: int, most: int, shape: Shape) -> np.ndarray:
    """For each input, the mean of the outputs and then their differences: all, or a random projection of them."""
    from scipy.linalg import helmert  # slow to import

    if (outputs := math.prod(shape)) <= most:
        return helmert(outputs, full=True).reshape(1, outputs, *shape)
    signs = random.choice([-1.0, 1.0], (count, most - 1, outputs))
    differences = (signs - signs.mean(axis=2, keepdims=True)) / math.sqrt(most - 1)
    return np.concatenate([np.full((count, 1, outputs), outputs**-0.5), differences], 1).reshape(count, most, *shape)


def _prepares(structure: Structure | None) -> bool:
    return structure is not None and structure.is_fixed and not structure.pooling
