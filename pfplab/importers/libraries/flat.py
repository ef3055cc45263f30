"""IVON and Laplace, which keep one flat vector for all of a model's parameters."""

import math
import re
from collections.abc import Collection, Mapping
from typing import Any

import numpy as np

from pfplab.checks import Shape, as_array
from pfplab.distributions.base import Distribution
from pfplab.distributions.gaussian import Gaussian
from pfplab.errors import FormatError, InputError
from pfplab.files.tensor_files import EXTRA_STATE
from pfplab.importers.libraries import hessians
from pfplab.importers.libraries.hessians import Means
from pfplab.importers.libraries.reading import STATISTICS, Reading, unwrapped
from pfplab.importers.report import listed

FORMULAS = {
    "ivon": "1/(ess·(hess + weight_decay))",
    "laplace": "1/(H/(sigma_noise²·temperature) + prior_precision)",
    "laplace-ef": "1/(H/(sigma_noise⁴·temperature) + prior_precision)",
}

LAPLACE_NOTE = "This is the network with sampled weights, pred_type='nn'. Laplace's default, 'glm', linearises it."

Layout = dict[str, Shape]

_NO_PARAMETERS = (*STATISTICS, EXTRA_STATE)
_FROZEN = (
    "If layers were frozen in training, give the torch module as the architecture, and freeze the same layers in it "
    "with requires_grad_(False). "
)
_LIVE = "Load it in PyTorch and use pfp.from_torch(module, posterior=...)."


def noise_note(noise: float | np.ndarray) -> str:
    """The note on a regressor whose noise is a Laplace fit's."""
    shown = ", ".join(f"{value:.6g}" for value in np.ravel(noise))
    return f"The noise is the fit's sigma_noise: a standard deviation of {shown}."


def read_flat(
    reading: Reading, of_module: Mapping[str, np.ndarray], frozen: Collection[str], of_network: Layout | None
) -> None:
    """Read a flat posterior, if there is one. A module, the file or a network gives the order of its parameters.

    The module's `frozen` parameters are left out, unless the posterior is long enough for them too.
    """
    groups = [key.removesuffix("hess") for key in reading.entries if re.search(r"param_groups\.\d+\.hess$", key)]
    fits = _fits(reading)
    if not groups and not fits:
        return
    if len(fits) + bool(groups) + bool(reading.conventions) > 1:
        raise FormatError("It holds more than one posterior. Save one in a file.")
    stored = {name: value.shape for name, value in reading.parameters.items() if not name.endswith(_NO_PARAMETERS)}
    vector: Any = reading.entries.get(f"{groups[0]}hess" if groups else f"{fits[0]}mean")
    if np.size(vector) != sum(values.size for values in of_module.values()):
        of_module = {name: values for name, values in of_module.items() if name not in frozen}
    layout = _layout(stored, reading.keeps_order, of_module)
    if groups:
        if not stored:
            raise FormatError(
                "It holds an IVON optimiser without the model, which has the means. "
                "Save {'model': model.state_dict(), 'optimizer': optimizer.state_dict()}."
            )
        _read_ivon(reading, groups, stored, layout)
        return
    values = {**of_module, **{name: reading.parameters[name] for name in stored}}
    means = _read_laplace(reading, fits[0], layout or (None if stored else of_network), values)
    # The fit repeats the means, so the file's state dict or a trained module proves the order.
    unproven = [name for name, mean in means.items() if not _holds(values, {name: mean})]
    if len({name.rpartition(".")[0] for name in unproven}) > 1:
        reading.warn(
            "The Laplace fit does not record the order of its parameters. Assumed that the model defined them in the "
            f"architecture's order ({listed(list(means))}); in another, the means and variances are misplaced. "
            "Save the model's state dict beside the fit to settle it."
        )


def _layout(stored: Layout, keeps_order: bool, of_module: Mapping[str, np.ndarray]) -> Layout | None:
    """The parameters' shapes in order. The file's order wins: a rebuilt module may define them in another."""
    if not of_module:
        return stored if keeps_order else None
    follows_file = keeps_order and list(stored) != sorted(stored) and of_module.keys() <= stored.keys()
    return {name: of_module[name].shape for name in (stored if follows_file else of_module) if name in of_module}


def _fits(reading: Reading) -> list[str]:
    """The prefix of each Laplace fit's keys. A run's settings may have a prior_precision too, but no curvature."""
    keys = (key for key in reading.entries if key.rpartition(".")[2] == "prior_precision")
    prefixes = (key.removesuffix("prior_precision") for key in keys)
    return [
        prefix
        for prefix in prefixes
        if "Laplace" in str(reading.entries.get(f"{prefix}cls_name"))
        or f"{prefix}model_fingerprint" in reading.entries  # ELLA and VaLLA
        or any(getattr(reading.entries.get(prefix + name), "ndim", 0) for name in ("H", "H.0.0"))
    ]


def _known(layout: Layout | None) -> Layout:
    if not layout:
        raise InputError(
            "Its posterior is one flat vector, and it does not record the shapes and order of the parameters. "
            "Give the torch module as the architecture, or save the model's state dict beside it with torch.save."
        )
    return layout


def _read_ivon(reading: Reading, groups: list[str], stored: Layout, layout: Layout | None) -> None:
    reading.conventions["ivon"] = FORMULAS["ivon"]
    for group in groups:
        names = [
            unwrapped(str(value)) for key, value in reading.entries.items() if key.startswith(f"{group}param_names.")
        ]
        if not names and len(groups) > 1:
            raise InputError(
                f"Its optimiser has several groups, and does not record which parameters each has. {_LIVE}"
            )
        if not names:
            names = list(_known(layout))
            if len(names) > 1:
                reading.warn(
                    "The IVON optimiser does not record the order of its parameters. Assumed that it was given "
                    f"model.parameters() ({listed(names)}); in another order, the variances are misplaced. "
                    "Give IVON model.named_parameters() to settle it, or use pfp.from_torch with the live optimiser."
                )
        names = [
            name if name in stored else next((n for n in stored if n.endswith(f".{name}")), name) for name in names
        ]
        if absent := [name for name in names if name not in stored]:
            raise FormatError(f"It has no mean for {absent[0]!r}. Save the model's whole state dict.")
        ess, decay = (_number(reading, group + name) for name in ("ess", "weight_decay"))
        precision = ess * (reading.take(f"{group}hess").astype(np.float64) + decay)
        for name, part in _split(precision, {name: stored[name] for name in names}).items():
            reading.parameters[name] = _gaussian(name, as_array(reading.parameters[name], repr(name)), part)


def _read_laplace(reading: Reading, prefix: str, layout: Layout | None, values: Means) -> dict[str, np.ndarray]:
    """Read a Laplace fit, and return its means by parameter. `values` are the model's, as far as they are known."""
    kind = str(reading.entries.get(f"{prefix}cls_name", "DiagLaplace"))
    is_diagonal = kind in ("DiagLaplace", "DiagLLLaplace") and np.ndim(reading.entries.get(f"{prefix}H", 0)) == 1
    read = _read_diagonal if is_diagonal else _CORRELATED.get(kind)
    is_last_layer, layer = kind.endswith("LLLaplace"), None
    if read is not None:
        layout = _known(layout)
        layer = _fitted_layer(reading, prefix, layout, values, is_last_layer)
    if read is None or not (is_diagonal or layer):
        found = "a Laplace fit" if kind == "DiagLaplace" else f"a {kind[:50]!r}"
        raise FormatError(f"It holds {found} whose posterior is not diagonal over whole layers. {hessians.REMEDY}")
    if kind == "KronLaplace" and reading.asked is None:
        raise InputError(
            "A KronLaplace does not record its damping. If it had none, which is the default, name the convention "
            f"'laplace'. Otherwise: {_LIVE}"
        )
    layout = layer or _known(layout)
    reading.notes += [] if is_last_layer else [LAPLACE_NOTE]
    noise, temperature = (_number(reading, prefix + name) for name in ("sigma_noise", "temperature"))
    if noise != 1 and reading.asked not in ("laplace", "laplace-ef"):
        raise InputError(
            "Its sigma_noise is not 1, and it does not record its curvature backend. Name the convention: "
            "'laplace' for the GGN (the default) or the Hessian, or 'laplace-ef' for the empirical Fisher."
        )
    reading.likelihood = str(reading.entries.get(f"{prefix}likelihood", ""))
    if reading.likelihood == "regression":
        by_target = f"{prefix}likelihood_hyperparameters.sigma_noise"  # with it, the fit's own is 1
        reading.noise = reading.take(by_target) if by_target in reading.entries else float(noise)
    convention = "laplace-ef" if reading.asked == "laplace-ef" else "laplace"
    reading.conventions[convention] = FORMULAS[convention]
    means = _split(reading.take(f"{prefix}mean"), layout)
    for name, mean in means.items():
        if name in reading.parameters and not np.array_equal(as_array(reading.parameters[name], repr(name)), mean):
            raise FormatError(f"Its {name!r} is not the mean of its Laplace fit, so they are of different models.")
    with np.errstate(all="ignore"):
        parameters = read(reading, prefix, means, noise ** (4 if convention == "laplace-ef" else 2) * temperature)
    reading.parameters |= parameters
    reading.notes += [] if is_diagonal else [hessians.note(parameters)]
    return means


def _read_diagonal(reading: Reading, prefix: str, means: Means, divisor: float) -> dict[str, Distribution]:
    layout = {name: mean.shape for name, mean in means.items()}
    curvatures, priors = _split(reading.take(f"{prefix}H"), layout), _priors(reading, prefix, means)
    return {name: _gaussian(name, mean, curvatures[name] / divisor + priors[name]) for name, mean in means.items()}


def _read_full(reading: Reading, prefix: str, means: Means, divisor: float) -> dict[str, Distribution]:
    prior = np.concatenate([part.ravel() for part in _priors(reading, prefix, means).values()])
    if (curvature := reading.take(f"{prefix}H")).shape != prior.shape * 2:
        raise FormatError(f"Its Hessian has shape {curvature.shape}, but the layer has {prior.size:,} parameters.")
    return hessians.from_full(means, curvature.astype(np.float64) / divisor + np.diag(prior))


def _read_kronecker(reading: Reading, prefix: str, means: Means, divisor: float) -> dict[str, Distribution]:
    blocks = []
    for position in range(len(means)):
        keys = [f"{prefix}H.{position}.{side}" for side in range(1 + (f"{prefix}H.{position}.1" in reading.entries))]
        first, *others = (hessians.Factor.of(reading.take(key), repr(key)) for key in keys)
        blocks.append([first._replace(values=first.values / divisor), *others])
    # The file does not record damping, which the library's constructor for a last layer leaves off in any case.
    return hessians.from_kronecker(means, blocks, reading.take(f"{prefix}prior_precision").ravel(), damping=False)


_CORRELATED = {
    **dict.fromkeys(("KronLLLaplace", "KronLaplace"), _read_kronecker),
    **dict.fromkeys(("FullLLLaplace", "FullLaplace"), _read_full),
}


def _priors(reading: Reading, prefix: str, means: Means) -> dict[str, np.ndarray]:
    """The prior precision of each entry."""
    prior = reading.take(f"{prefix}prior_precision").ravel()
    if prior.size not in (1, len(means)):  # one for all, or one for each tensor
        return _split(prior, {name: mean.shape for name, mean in means.items()})
    each = zip(means.items(), np.broadcast_to(prior, len(means)), strict=True)
    return {name: np.broadcast_to(value, mean.shape) for (name, mean), value in each}


def _fitted_layer(reading: Reading, prefix: str, layout: Layout, values: Means, is_last_layer: bool) -> Layout | None:
    """The one layer that a fit covers, if there is one. The fit's means show it, or else its name or its size."""
    layers: dict[str, Layout] = {}
    for name, shape in layout.items():
        layers.setdefault(name.rpartition(".")[0], {})[name] = shape
    named, mean = reading.entries.get(f"{prefix}_last_layer_name"), reading.take(f"{prefix}mean")
    sized = [name for name, shapes in layers.items() if sum(map(math.prod, shapes.values())) == mean.size]
    found = [layer for layer in sized if _holds(values, _split(mean, layers[layer]))]
    if not found and (is_last_layer or len(layers) == 1):
        found = [name for name in sized if not isinstance(named, str) or name == unwrapped(named)]
    if len(found) > 1 and isinstance(named, str):
        found = [name for name in found if name == unwrapped(named)]
    if len(found) == 1:
        reading.notes += [f"The posterior is of the layer {found[0]!r}."] * (len(layers) > 1)
        reading.used.update(key for key in reading.entries if re.fullmatch(rf"{re.escape(prefix)}data(\..*)?", key))
        return layers[found[0]]
    if is_last_layer:
        raise InputError(
            f"Its posterior is of a last layer with {mean.size:,} parameters, and {len(found)} layers of the model "
            f"match. Check the architecture, or save the model's state dict beside the fit. {_LIVE}"
        )
    return None


def _holds(values: Means, means: Means) -> bool:
    """Whether the `values` of a model's parameters are these `means`, in single precision."""
    return all(
        name in values and np.array_equal(values[name].astype(np.float32), mean.astype(np.float32))
        for name, mean in means.items()
    )


def _number(reading: Reading, key: str) -> np.float64:
    value = reading.take(key)
    if value.size != 1:
        raise FormatError(f"Its {key!r} has shape {value.shape}, but must be one number.")
    return np.float64(value.item())


def _split(vector: np.ndarray, layout: Layout) -> dict[str, np.ndarray]:
    sizes = [math.prod(shape) for shape in layout.values()]
    if not layout or vector.shape != (sum(sizes),):
        raise InputError(
            f"Its posterior has {vector.size:,} entries, but the model has {sum(sizes):,} parameters. "
            f"{_FROZEN * (vector.size < sum(sizes))}It may be of another model, or of a part that it does not name. "
            + _LIVE
        )
    parts = np.split(vector, np.cumsum(sizes)[:-1])
    return {name: part.reshape(shape) for (name, shape), part in zip(layout.items(), parts, strict=True)}


def _gaussian(name: str, mean: np.ndarray, precision: np.ndarray) -> Gaussian:
    if not (np.isfinite(precision) & (precision > 0)).all():
        raise FormatError(f"The posterior precision of {name!r} is not positive and finite everywhere.")
    with np.errstate(over="ignore"):
        return Gaussian(mean, (1 / precision).astype(mean.dtype))
