"""The experiments on each step, for one chunk of examples at a time."""

from collections import defaultdict
from collections.abc import Callable, Sequence

import numpy as np

from pfplab.analysis.diagnosis.distance import Distance, as_points, gap, overstated, replicates, spread, too_rare
from pfplab.analysis.diagnosis.steps import LayerStep, finish, variance_of
from pfplab.backend import Moments, NumpyBackend, Parameter
from pfplab.distributions import Gaussian
from pfplab.errors import InputError
from pfplab.layers import Elementwise
from pfplab.layers.shapes.reshape import Reshaping
from pfplab.sampling.noise import INPUT_SITE, Noise

CAUSES = ("correlation", "non-gaussian", "rule")


class Experiments:
    """Gathers each step's `distances` by name: "accumulated", "local", "harm", "remaining" and the `CAUSES`.

    The last step's "accumulated" is that of the covariance mode, and its "diagonal" that of the rules alone.
    """

    def __init__(self, steps: Sequence[LayerStep], n: int, groups: int, seed: int) -> None:
        self._steps, self._n, self._groups, self._rng = steps, n, groups, np.random.default_rng(seed)
        self._last_use = {source: k for k, step in enumerate(steps) for source in step.sources}
        self.distances: list[dict[str, Distance]] = [defaultdict(Distance) for _ in steps]
        #: For each step, the examples' shares of entries that were too rare to judge, added up.
        self.unresolved = np.zeros(len(steps))

    def run(self, x: Parameter, run_pass: Callable[[Parameter], Gaussian]) -> None:
        """Add a chunk. It has draws of its own, so that the noise of many chunks averages out."""
        examples = x.shape[0]
        passed = finish(self._steps, [NumpyBackend().read(x)])
        draws = {0: self._noise().values(INPUT_SITE, range(self._n), x)}
        sampled = [replicates(draws[0], self._groups)]
        credible = passed[:1]  # the pass, without the claims that the draws refute
        for k, step in enumerate(self._steps):
            credible.append(step.rule([credible[s] for s in step.sources]))
            source = step.sources[0]
            refuted = overstated(step.layer, draws[source], credible[source], credible[-1])
            if refuted.any():  # the draws show no variance here, so the rule is tried on that of the pass
                sampled[source] = self._where(refuted, credible[source], sampled[source])
            inputs, moments = [draws[s] for s in step.sources], [sampled[s] for s in step.sources]
            draws[k + 1], out, rare = self._probe(k, inputs, moments)
            draws = {source: value for source, value in draws.items() if self._last_use.get(source, -1) > k}
            sampled.append(out)
            claimed, truth = as_points(passed[k + 1], examples), as_points(out, examples)
            if refuted.any():
                usual = Moments(step.layer.forward(NumpyBackend(), np.median(inputs[0], axis=0)))
                credible[-1] = self._where(refuted, usual, credible[-1])
            could_hide = (claimed[0, 1] > 0) & (claimed[0, 1] ** 2 <= 2 * variance_of(credible[-1]))
            skipped, unit = rare & could_hide, spread(claimed, truth)
            is_output = k == len(self._steps) - 1
            self.distances[k]["diagonal" if is_output else "accumulated"].add(gap(claimed, truth, skipped), unit)
        result = run_pass(x)
        claimed = as_points(Moments(result.mean, result.var), examples).reshape(claimed.shape)
        self.distances[-1]["accumulated"].add(gap(claimed, truth, skipped), spread(claimed, truth))
        # The output of a pass that starts again from the sampled moments of each value.
        ends = [as_points(finish(self._steps, sampled[: k + 1])[-1], examples) for k in range(len(sampled))]
        for k, distances in enumerate(self.distances):
            distances["harm"].add(gap(ends[k], ends[k + 1], skipped), unit)
            distances["remaining"].add(gap(ends[k + 1], ends[-1], skipped), unit)

    def _probe(
        self, k: int, inputs: list[np.ndarray], moments: list[Moments]
    ) -> tuple[np.ndarray, Moments, np.ndarray]:
        """Take away the inputs' dependence and then their shape, and see how much of the local error goes with each.

        Returns the step's real draws, their moments, and the entries that are too rare to judge.
        """
        step, examples, feeds = self._steps[k], inputs[0].shape[1], [inputs]
        if any(x.var is not None for x in moments) and not isinstance(step.layer, Reshaping):
            if not isinstance(step.layer, Elementwise):  # which cannot see dependence
                feeds.append([self._rng.permuted(x, axis=0) for x in inputs])
            feeds.append([self._gaussians(x) for x in moments])
        outputs = step.sample(feeds, self._noise())
        if not all(np.isfinite(out).all() for out in outputs):
            raise InputError(f"A draw of {step} is not finite. Check the scale of the input and of the parameters.")
        given = [moments, *([replicates(x, self._groups) for x in feed] for feed in feeds[1:])]
        found = [replicates(out, self._groups) for out in outputs]
        claims, truths = ([as_points(x, examples) for x in side] for side in (map(step.rule, given), found))
        rare = too_rare(outputs[-1])
        skipped = rare & (claims[0][:, 1] > 0).any(axis=0)
        self.unresolved[k] += skipped.mean() * examples

        gaps = [gap(claim, truth, skipped) for claim, truth in zip(claims, truths, strict=True)]
        real, shuffled, gaussian = gaps[0], gaps[1 if len(gaps) == 3 else 0], gaps[-1]
        parts = {"local": real, "correlation": real - shuffled, "non-gaussian": shuffled - gaussian, "rule": gaussian}
        unit = spread(claims[0], truths[0])
        for name, part in parts.items():
            self.distances[k][name].add(part, unit)
        return outputs[0], found[0], rare

    @staticmethod
    def _where(mask: np.ndarray, chosen: Moments, other: Moments) -> Moments:
        """`chosen` where `mask` is set, in every replicate of `other`."""
        pairs = (chosen.mean, other.mean), (variance_of(chosen), variance_of(other))
        return Moments(*(np.where(mask, new, old.reshape(-1, *mask.shape)).reshape(old.shape) for new, old in pairs))

    def _gaussians(self, x: Moments) -> np.ndarray:
        """Independent draws with the moments that the replicates have on average."""
        mean, var = (part.reshape(self._groups, -1, *part.shape[1:]).mean(axis=0) for part in (x.mean, variance_of(x)))
        draws = self._rng.standard_normal((self._n, *mean.shape))
        draws *= np.sqrt(var)
        draws += mean
        return draws

    def _noise(self) -> Noise:
        return Noise(int(self._rng.integers(1 << 62)))
