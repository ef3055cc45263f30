"""The libraries whose layers store a mean and a scale. A row describes both the live layers and their state dicts.

Live layers are known by the names of their classes, so no library is imported.
"""

import dataclasses
import functools
import itertools
import re
from collections import Counter
from collections.abc import Collection, Iterable, Iterator, Mapping
from typing import Any

import numpy as np

from pfplab.checks import as_array
from pfplab.distributions import Gaussian
from pfplab.errors import InputError
from pfplab.importers.libraries.posterior import as_numpy
from pfplab.importers.libraries.reading import STATISTICS, KeyPair, Library, Reading, unwrapped
from pfplab.importers.libraries.scales import LOG_STD, SOFTPLUS, STD, ScaleRule
from pfplab.layers import (
    GRU,
    LSTM,
    BatchNorm,
    Conv1d,
    Conv2d,
    ConvTranspose1d,
    ConvTranspose2d,
    Dense,
    Embedding,
    Layer,
)


@dataclasses.dataclass(frozen=True)
class LayerLibrary:
    """One library of layers. In the names of attributes and keys, {} stands for "bias" or one of the `weights`."""

    name: str
    scale: ScaleRule
    #: Where a layer keeps its mean and its scale. Of several copies, it samples the first.
    means: tuple[str, ...]
    scales: tuple[str, ...]
    #: Any of these keys tells it from the libraries below it in the table.
    marks: tuple[str, ...]
    #: Without any of these keys the layer may be hand-written, and the user must name the convention.
    proofs: tuple[str, ...] = ()
    #: Further conventions that the user may name for these keys.
    alternatives: Mapping[str, ScaleRule] = dataclasses.field(default_factory=dict)
    weights: tuple[str, ...] = ("weight",)
    #: What else may stand for {}, in a recurrent layer.
    recurrent: tuple[str, ...] = ()
    #: Its package, the classes of its layers, and the attributes of a layer that is not frozen.
    package: str = ""
    layers: Mapping[str, type[Layer]] = dataclasses.field(default_factory=dict)
    unfrozen: Mapping[str, Any] = dataclasses.field(default_factory=dict)
    #: Its keys are the same with Flipout or local reparameterisation.
    hides_flipout: bool = False
    #: A dense layer stores a bias even with bias=False.
    stores_idle_bias: bool = False


_CONVOLUTIONS = (Conv1d, Conv2d, ConvTranspose1d, ConvTranspose2d)
_KINDS: dict[str, type[Layer]] = {"Linear": Dense, **{kind.__name__: kind for kind in (LSTM, *_CONVOLUTIONS)}}
_TABLE = (
    LayerLibrary(
        "bayesian-torch",
        SOFTPLUS,
        means=("mu_{}",),
        scales=("rho_{}",),
        marks=("mu_{}", "rho_{}"),
        weights=("weight", "kernel"),
        package="bayesian_torch",
        layers={kind + end: _KINDS[kind] for kind in _KINDS for end in ("Reparameterization", "Flipout")},
        hides_flipout=True,
    ),
    LayerLibrary(
        "pytorch-bayesiancnn",
        SOFTPLUS,
        means=("{}_mu",),
        scales=("{}_rho",),
        marks=("W_rho",),
        alternatives={"blitz": SOFTPLUS},
        weights=("W",),
        hides_flipout=True,
    ),
    LayerLibrary(
        "torchbnn",
        LOG_STD,
        means=("{}_mu",),
        scales=("{}_log_sigma",),
        marks=("{}_log_sigma",),
        package="torchbnn",
        layers={"BayesLinear": Dense, "BayesConv2d": Conv2d, "BayesBatchNorm2d": BatchNorm},
        unfrozen={"weight_eps": None, "bias_eps": None},
    ),
    LayerLibrary(
        "blitz",
        SOFTPLUS,
        means=("{}_sampler.mu", "{}_mu"),
        scales=("{}_sampler.rho", "{}_rho"),
        marks=("{}_rho", "{}_sampler.eps_w"),
        proofs=("{}_sampler.rho", "{}_sampler.eps_w"),
        recurrent=("weight_ih", "weight_hh"),
        package="blitz",
        layers={
            "BayesianLinear": Dense,
            "BayesianEmbedding": Embedding,
            "BayesianLSTM": LSTM,
            "BayesianGRU": GRU,
            "BayesianConv1d": Conv1d,
            "BayesianConv2d": Conv2d,
        },
        unfrozen={"freeze": False},
        stores_idle_bias=True,
    ),
    LayerLibrary(
        "torch-uncertainty",
        SOFTPLUS,  # although it calls the value sigma
        means=("{}_sampler.mu", "{}_mu"),
        scales=("{}_sampler.rho", "{}_sigma"),
        marks=(),  # it takes the keys that no other library marks
        proofs=("{}_sampler.rho",),
        alternatives={"std": STD},
        package="torch_uncertainty",
        layers={"BayesLinear": Dense, "BayesConv1d": Conv1d, "BayesConv2d": Conv2d},
        unfrozen={"frozen": False},
    ),
)
# Each name under which a library keeps a mean or a scale, with what stands for {} in it.
_FIELDS = {
    name.format(word): word
    for row in _TABLE
    for name in row.means + row.scales
    for word in (*row.weights, *row.recurrent, "bias")
}
LAYER_KEY = re.compile(rf"(.*\.|)({'|'.join(map(re.escape, _FIELDS))})")


def recognise(module: Any) -> tuple[LayerLibrary, type[Layer]] | None:
    """The library of a live layer, and its class in pfplab. A subclass with its own ``forward`` is unknown."""
    for cls in type(module).__mro__:
        for library in _TABLE:
            if cls.__module__.partition(".")[0] == library.package and cls.__name__ in library.layers:
                return library, library.layers[cls.__name__]
        if "forward" in vars(cls):
            break
    return None


def translate(module: Any, name: str, library: LayerLibrary, kind: type[Layer]) -> Layer:
    """The pfplab layer for a recognised live layer."""
    if kind in (LSTM, GRU):
        return _drawn_once(module, name, library, kind) if library.recurrent else _redrawn(module, name, library)
    fields = _parameters(module, name, library, ("weight", "bias") if getattr(module, "bias", True) else ("weight",))
    if kind in _CONVOLUTIONS:
        if getattr(module, "padding_mode", "zeros") != "zeros":
            raise InputError(f"padding_mode={module.padding_mode!r} is not supported, only 'zeros'")
        fields |= {
            option.name: getattr(module, option.name)
            for option in dataclasses.fields(kind)
            if option.name not in kind.parameter_names
        }
    if kind is BatchNorm:
        if module.running_mean is None:
            raise InputError("it has no running statistics, so its output depends on the rest of the batch")
        fields |= {key: as_numpy(getattr(module, key)) for key in STATISTICS} | {"eps": module.eps}
    return embedding(fields["weight"], module.max_norm) if kind is Embedding else kind(**fields)


def _parameters(module: Any, name: str, library: LayerLibrary, fields: Iterable[str]) -> dict[str, Any]:
    """The Gaussian of each of the `fields` that a live layer has."""
    found = {}
    for field in fields:
        means, scales = _copies(module, library, field)
        if means:
            mean = as_array(means[0][1], f"The mean of {name}'s {field}")
            found[field] = library.scale.gaussian(mean, scales[0][1], f"{name}.{field}")
    return found


def _redrawn(module: Any, name: str, library: LayerLibrary) -> Layer:
    """bayesian-torch's LSTM calls two dense layers at every step, and each call draws."""
    ih, hh = (_parameters(getattr(module, at), f"{name}.{at}", library, ("weight", "bias")) for at in ("ih", "hh"))
    return LSTM(ih["weight"], hh["weight"], ih.get("bias"), hh.get("bias"), redraw=True, with_cell=True)


def _drawn_once(module: Any, name: str, library: LayerLibrary, kind: Any) -> Layer:
    """blitz draws once for a sequence. It stores the weights transposed, and has one bias."""
    if getattr(module, "peephole", False):
        raise InputError("peephole=True is not supported")
    *weights, bias = _parameters(module, name, library, (*library.recurrent, "bias")).values()
    ih, hh = (Gaussian(each.mean.T, each.var.T) for each in weights)
    if kind is LSTM:
        return LSTM(ih, hh, bias, with_cell=True)
    # Its GRU stores four blocks too. The new state takes the third for the input, and the fourth for the hidden state.
    blocks = np.arange(bias.shape[0]).reshape(4, -1)
    of_input, of_hidden = blocks[:3].ravel(), blocks[[0, 1, 3]].ravel()
    is_last = of_hidden >= blocks[3, 0]
    last_bias = Gaussian(bias.mean[of_hidden] * is_last, bias.var[of_hidden] * is_last)
    return GRU(ih[of_input], hh[of_hidden], bias[of_input], last_bias)


def embedding(weight: Any, max_norm: float | None) -> Embedding:
    """The layer for PyTorch's arguments."""
    if max_norm is not None:
        raise InputError("max_norm is not supported, since it would rescale each draw of a row")
    return Embedding(weight)


def conflicts(module: Any, name: str, library: LayerLibrary) -> Iterator[str]:
    """Where a live layer's copies of a value differ."""
    fields = "weight", *library.recurrent, "bias"
    for copies in (each for field in fields for each in _copies(module, library, field)):
        for (first, taken), (copy, value) in itertools.pairwise(copies):
            if not np.array_equal(taken, value):
                yield f"{name}.{copy} differs from {name}.{first}, which was taken"


def _copies(module: Any, library: LayerLibrary, field: str) -> Iterator[list[tuple[str, np.ndarray]]]:
    """The names and values under which a live layer keeps the mean of its weight or bias, and then its scale."""
    for names in (library.means, library.scales):
        paths = [name.format(word) for name in names for word in (library.weights if field == "weight" else [field])]
        values = (functools.reduce(lambda at, step: getattr(at, step, None), path.split("."), module) for path in paths)
        yield [(path, as_numpy(value)) for path, value in zip(paths, values, strict=True) if value is not None]


def find_pairs(keys: Collection[str]) -> Iterator[tuple[KeyPair, LayerLibrary]]:
    """The random parameters among the `keys` of a state dict, in their order."""
    seen: set[str] = set()
    for key in keys:
        if key not in seen and (match := LAYER_KEY.fullmatch(key)):
            pair, library = _pair(keys, match[1], _FIELDS[match[2]])
            seen.update(pair.means, pair.scales)
            yield pair.among(keys, key), library


def _pair(keys: Collection[str], layer: str, word: str) -> tuple[KeyPair, LayerLibrary]:
    def has_any(names: tuple[str, ...]) -> bool:
        return any(layer + name.format(word) in keys for name in names)

    library = next(row for row in _TABLE if not row.marks or has_any(row.marks))
    means, scales = ([layer + name.format(word) for name in names] for names in (library.means, library.scales))
    name, conventions = "weight" if word in library.weights else word, {library.name: library.scale}
    is_certain = not library.proofs or has_any(library.proofs)
    return KeyPair(layer + name, means, scales, {**conventions, **library.alternatives}, is_certain), library


def _read_named(reading: Reading) -> None:
    keys = [key for key in reading.unread() if not reading.is_other_state(key)]
    layers = {key: match[1] for key in keys if (match := LAYER_KEY.fullmatch(key))}
    counts = Counter(layers.values())
    # A setting such as a prior's "weight_sigma" is one number, or a vector that is the only key of its "layer".
    keys = [key for key in keys if key not in layers or reading.rank(key) > (counts[layers[key]] == 1)]
    for pair, library in find_pairs(dict.fromkeys(keys)):
        source = reading.add_pair(pair)
        source.may_be_flipout = library.hides_flipout or not pair.is_certain
        weight = reading.parameters.get(unwrapped(pair.name).removesuffix("bias") + "weight")
        source.is_optional = library.stores_idle_bias and weight is not None and len(weight.shape) == 2


LIBRARY = Library([name for row in _TABLE for name in (row.name, *row.alternatives)], read_named=_read_named)
