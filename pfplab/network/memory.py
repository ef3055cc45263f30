"""What has been worked out about a network: kept while its layers live, or under a digest of its content."""

import dataclasses
import functools
import hashlib
import itertools
import uuid
import weakref
from collections.abc import Callable, Iterator, Mapping
from typing import Any, TypeVar

import numpy as np

from pfplab.layers import Layer
from pfplab.network.structure import Network

_Function = TypeVar("_Function", bound=Callable[..., Any])


def once_for_each_network(function: _Function) -> _Function:
    """Remember the results of ``function(net, *options)``. Networks of the same layers count as the same."""
    results: dict[tuple[object, ...], Any] = {}

    @functools.wraps(function)
    def remembering(net: Network, *options: Any) -> Any:
        if (key := (*map(id, net.layers), net.input_parts or net.input_shape, options)) not in results:
            results[key] = function(net, *options)
            for layer in net.layers:  # ids are reused
                weakref.finalize(layer, results.pop, key, None)
        return results[key]

    return remembering  # type: ignore[return-value]


def is_first_time(net: Network, *topic: Any) -> bool:
    """Whether this is the first call for `net` and `topic`, so that a message is given once."""
    return next(_counter(net, *topic)) == 0


@once_for_each_network
def _counter(net: Network, *topic: Any) -> Iterator[int]:
    return itertools.count()


def digest(*values: Any) -> str:
    """The SHA-256 of arrays, networks, plain values and collections of them. A figure's record stores it."""
    hashed = hashlib.sha256()
    for part in _parts(values):
        hashed.update(len(part).to_bytes(8) + part)
    return hashed.hexdigest()


@functools.cache
def _class_token(kind: type) -> str:
    """A random token for a user's layer class: a notebook may redefine the class under the same name."""
    return uuid.uuid4().hex


def _parts(value: Any) -> Iterator[bytes]:
    yield type(value).__qualname__.encode()
    if isinstance(value, np.ndarray):
        yield from (f"{value.dtype}{value.shape}".encode(), value.tobytes())
    elif isinstance(value, tuple | list | Mapping):
        yield str(len(value)).encode()
        for item in value.items() if isinstance(value, Mapping) else value:
            yield from _parts(item)
    elif isinstance(value, Layer) and not type(value).__module__.startswith("pfplab."):
        yield from _parts((_class_token(type(value)), vars(value)))
    elif isinstance(value, Network) and (fit := value.adaptation):
        parts = value.unadapted, fit.start, fit.corrections, fit.factors, sorted(fit.shortcuts)
        yield from _parts((*parts, *fit.repairs.items()))
    elif isinstance(value, Network):  # its names and its report change no number
        yield from _parts({"layers": value.layers, "input_shape": value.input_parts or value.input_shape})
    elif dataclasses.is_dataclass(value):
        yield from _parts({field.name: getattr(value, field.name) for field in dataclasses.fields(value)})
    else:
        yield value if isinstance(value, bytes) else repr(value).encode()
