"""Scale factors fitted on held-out data: a variance factor that matches sampling, or a temperature for labels."""

import copy
import math
import warnings
from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Any, ClassVar

import numpy as np

from pfplab import metrics
from pfplab.backend import Parameter
from pfplab.checks import as_flag
from pfplab.compiler.choosing.check import check_pass, with_default_fit
from pfplab.distributions import Gaussian
from pfplab.distributions.base import Distribution, varies
from pfplab.errors import InputError
from pfplab.layers import BernoulliHead, Dense, Normalize
from pfplab.layers.shapes.reshape import before_reshaping
from pfplab.layers.subclassing import overridden
from pfplab.network import Network, Path, as_inputs, as_network, warn_of_dropped_adaptation, with_adaptation
from pfplab.network.tasks import giving_logits, task_head
from pfplab.prediction import predict
from pfplab.prediction.head import Head
from pfplab.propagation import propagate
from pfplab.results.base import TabularResult
from pfplab.results.lazy import pd
from pfplab.sampling.draws import sample

#: Factors are sought from 1 / LIMIT to LIMIT.
LIMIT = 100.0
_LOG_BOUNDS = (-math.log(LIMIT), math.log(LIMIT))
_MOST_STEPS = 30


@dataclass(frozen=True, eq=False, repr=False)
class Fit(TabularResult):
    """What `match_sampling` and `calibrate_to_labels` return.

    Attributes
    ----------
    net : Network
        A new network with the factors built in, for `pfplab.propagate` and `pfplab.compile`.
    factors : dict
        ``{"variance": f}``, ``{path: f, ...}`` for each layer, or ``{"temperature": T}``.
    measure : str
        What the errors measure.
    error_before, error_after : float
        On the examples of the fit, so the gain on others may be smaller.
    """

    net: Network
    factors: dict[str | Path, float]
    measure: str
    error_before: float
    error_after: float

    _table_options: ClassVar = {"float_format": "{:.3g}".format}

    @property
    def table(self) -> "pd.DataFrame":
        """One row for each factor."""
        names = [key if isinstance(key, str) else f"layer {'.'.join(map(str, key))}" for key in self.factors]
        return pd.DataFrame({"factor": list(self.factors.values())}, index=names)

    def _formatted(self) -> "pd.DataFrame":
        return self.table

    def _heading(self) -> list[str]:
        text = f"{self.measure} on the fitted examples: {self.error_before:.4g} before, {self.error_after:.4g} after."
        if any(max(factor, 1 / factor) > 0.99 * LIMIT for factor in self.factors.values()):
            text += " A factor is at the limit of the search, so do not rely on it."
        return [text]


def match_sampling(
    net: Network, x: Any, *, per_layer: bool = False, covariance: str = "auto", n: int = 1000, seed: int = 0
) -> Fit:
    """Scale the parameters' variances so that one pass predicts what sampling `net` does. No labels are used.

    The result corrects the approximation, not the model: go on sampling `net`, never the fitted network.
    `pfplab.compile` always runs the result as one pass.

    Parameters
    ----------
    net : Network
        A classifier: of classes, binary or multi-label.
    x : array_like or Gaussian
        Held-out examples.
    per_layer : bool
        Fit one factor for each layer with random parameters, in place of one for all.
    covariance : str
        The mode of `pfplab.propagate` that the factors are for.
    n, seed : int
        The draws to match.

    Returns
    -------
    Fit
        Its errors are the mean total variation from the sampled probabilities.
    """
    per_layer, x = as_flag(per_layer, "per_layer"), _held_out(net, x, "match_sampling")
    warn_of_dropped_adaptation(net)
    net = net.unadapted
    paths = [path for path, layer in net.walk() if any(map(varies, layer.parameters().values()))]
    if not paths:
        raise InputError("The network has no parameter with a variance, so there is nothing to scale.")
    start: Any = predict(propagate(net, x, covariance))
    target: Any = predict(sample(net, x, n, seed))

    def scaled(logs: Any) -> Network:
        factors = dict(zip(paths, np.broadcast_to(np.exp(logs), len(paths)), strict=True))
        return net.map_parameters(lambda path, _, p: _scaled(p, 1.0, factors.get(path, 1.0)))

    def predicted(logs: Any) -> Any:
        return predict(propagate(scaled(logs), x, covariance))

    def error(logs: Any) -> float:
        return metrics.total_variation(predicted(logs), target)

    before = metrics.total_variation(start, target)
    log, after = _best_log(error, before)
    if not per_layer:
        return Fit(_kept_as_pass(scaled(log)), {"variance": math.exp(log)}, "Distance from sampling", before, after)
    logs = np.full(len(paths), log)
    if (lower := error(refined := _refined(lambda logs: predicted(logs).probs - target.probs, logs))) < after:
        logs, after = refined, lower
    factors: dict[str | Path, float] = dict(zip(paths, np.exp(logs).tolist(), strict=True))
    return Fit(_kept_as_pass(scaled(logs)), factors, "Distance from sampling", before, after)


def calibrate_to_labels(net: Network, x: Any, y: Any, *, covariance: str = "auto") -> Fit:
    """Divide the logits by the temperature under which one pass makes the labels most likely (Guo et al., 2017).

    The result is another model, for sampling too. It says nothing about how well the pass approximates `net`.

    Parameters
    ----------
    net : Network
        A classifier: of classes, binary or multi-label. All labels share one temperature.
    x, y : array_like
        Held-out examples and their labels.
    covariance : str
        The mode of `pfplab.propagate` that the temperature is for.

    Returns
    -------
    Fit
        Its errors are the negative log-likelihood of the labels.
    """
    if type(as_network(net).head) is Head and net.output_shape == (1,):  # with labels, one output is a logit
        net = with_adaptation(net.with_layers([*net.layers, BernoulliHead()]), net.adaptation)
    x = _held_out(net, x, "calibrate_to_labels")
    y = task_head(net, "calibrate_to_labels").targets(y, x.shape[0])
    out = propagate(giving_logits(net), x, covariance)

    def error(log: float) -> float:
        return metrics.nll(_predict_logits(out, math.exp(-log)), y)

    before = error(0.0)
    log, after = _best_log(error, before)
    if fit := net.adaptation:  # gains and correlations do not depend on the logits' scale
        fit = replace(fit, notes=(*fit.notes, "The scores are those from before the logits were divided."))
    divided = with_adaptation(_divided(net.unadapted, math.exp(log)), fit)
    return Fit(divided, {"temperature": math.exp(log)}, "NLL", before, after)


def _kept_as_pass(net: Network) -> Network:
    """Factors that correct the pass would spoil draws, so `compile` must not choose those."""
    return net if check_pass(net).holds else with_default_fit(net)


def _held_out(net: Network, x: Any, tool: str) -> np.ndarray | Gaussian:
    if task_head(net, tool).is_continuous:
        raise InputError(
            f"{tool} is for classifiers, but this network is a regressor. pfp.adapt and pfp.compare take it."
        )
    if net.head.has_pixels:
        raise InputError(f"{tool} does not take the task {net.head.name!r}. pfp.adapt and pfp.compare take it.")
    if not (batch := as_inputs(x, net)).shape[0]:
        raise InputError("A fit needs held-out examples, but the batch is empty.")
    return batch


def _predict_logits(out: Gaussian, gain: float) -> Any:
    scaled = copy.copy(out)  # it keeps any random scale
    vars(scaled).update(mean=gain * out.mean, var=gain**2 * out.var, cov=None if out.cov is None else gain**2 * out.cov)
    return predict(scaled)


def _divided(net: Network, temperature: float) -> Network:
    """Divide the logits. A final dense layer has its parameters scaled, so that it still gives the covariance."""
    head = net.head
    body, ending = head.layers, [head.activation] if head.activation else head.marker
    at, last = before_reshaping(body)
    if not isinstance(last, Dense) or overridden(type(last)):  # a subclass need not be linear in its parameters
        return net.with_layers([*body, Normalize(0.0, temperature), *ending])
    fields = {name: _scaled(p, 1 / temperature, temperature**-2) for name, p in last.parameters().items()}
    return net.replace(at, last.with_fields(fields))


def _scaled(parameter: Parameter, mean_factor: float, var_factor: float) -> Parameter:
    """In float64, where rounding does not hide the small steps of the search."""
    if isinstance(parameter, Distribution):
        return parameter.scaled(np.float64(mean_factor), np.float64(var_factor))
    return parameter * np.float64(mean_factor)


def _best_log(error: Callable[[float], float], unchanged: float) -> tuple[float, float]:
    """The best logarithm of one factor and its error. It is 0 unless another is better."""
    from scipy.optimize import minimize_scalar

    # The search tries extreme factors, whose warnings do not concern the result.
    with warnings.catch_warnings(action="ignore", category=UserWarning):
        best = minimize_scalar(error, bounds=_LOG_BOUNDS, method="bounded", options={"xatol": 1e-3})
    return (float(best.x), float(best.fun)) if best.fun < unchanged else (0.0, unchanged)


def _refined(gaps: Callable[[Any], np.ndarray], logs: np.ndarray) -> np.ndarray:
    """Logarithms that make the `gaps` smaller. The loss is a smooth L1, since the kinks of |gap| stall a search."""
    from scipy.optimize import least_squares

    if not (unit := 0.1 * np.abs(gaps(logs)).mean()):
        return logs
    low, high = (bound - logs for bound in _LOG_BOUNDS)
    options = {"loss": "soft_l1", "max_nfev": _MOST_STEPS, "ftol": 1e-4}
    best = least_squares(lambda step: gaps(logs + step).ravel() / unit, 0 * logs, bounds=(low, high), **options)
    return logs + best.x
