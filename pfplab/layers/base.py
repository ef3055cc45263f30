"""What every layer has: an output shape, an ordinary forward pass and a moment rule."""

import dataclasses
from abc import ABC, abstractmethod
from collections.abc import Iterable
from typing import Any, ClassVar

import numpy as np

from pfplab.backend import Backend, Moments, Parameter, Tensor
from pfplab.checks import Shape, as_array, check_size
from pfplab.errors import InputError
from pfplab.gaussian import Gaussian


@dataclasses.dataclass(frozen=True, eq=False, repr=False)
class Layer(ABC):
    """Base class of all layers. A layer is a frozen dataclass whose fields are its arguments."""

    #: The fields that hold a `Gaussian`, a plain array or None, and that training fits.
    parameter_names: ClassVar[tuple[str, ...]] = ()
    #: The fields that hold a tuple of layers, or None.
    branch_names: ClassVar[tuple[str, ...]] = ()

    def output_shape(self, shape: Shape) -> Shape:
        """The shape of one example after this layer.

        Raises `InputError` with a clause such as "it takes 3 channels" if `shape` does not fit.
        """
        return shape

    def working_size(self, shape: Shape) -> int:
        """The entries of the largest array that one example needs here, which sets chunk sizes."""
        return int(np.prod(self.output_shape(shape), dtype=object))

    @abstractmethod
    def forward(self, ops: Backend, x: Tensor) -> Tensor:
        """The ordinary forward pass, which is all that the sampler uses."""

    @abstractmethod
    def moments(self, ops: Backend, x: Moments) -> Moments:
        """The output's mean and variance, given independent Gaussian inputs."""

    def parameters(self) -> dict[str, Parameter]:
        """The parameters that are present, by name."""
        return {name: value for name in self.parameter_names if (value := getattr(self, name)) is not None}

    def branches(self) -> dict[str, tuple["Layer", ...]]:
        """The lists of layers that this one contains, by name."""
        return {name: value for name in self.branch_names if (value := getattr(self, name)) is not None}

    def with_branches(self, branches: dict[str, tuple["Layer", ...]]) -> "Layer":
        """A copy with other layers in the named branches."""
        return dataclasses.replace(self, **branches)

    def _set(self, **fields: Any) -> None:
        """Store checked arguments from ``__post_init__``."""
        vars(self).update(fields)

    def __repr__(self) -> str:
        shown = (
            f"{field.name}={_brief(value)}"
            for field in dataclasses.fields(self)
            if (value := getattr(self, field.name)) is not None and _brief(value) != _brief(field.default)
        )
        return f"{type(self).__name__}({', '.join(shown)})"


@dataclasses.dataclass(frozen=True, eq=False, repr=False)
class Elementwise(Layer):
    """A function of each entry alone. Subclasses write `forward` and `rule`."""

    @abstractmethod
    def rule(self, ops: Backend, mean: Tensor, var: Tensor) -> tuple[Tensor, Tensor]:
        """The mean and variance of the function of N(mean, var)."""

    def moments(self, ops: Backend, x: Moments) -> Moments:
        if x.var is not None:
            return Moments(*self.rule(ops, x.mean, x.var))
        if self.parameters():
            return Moments(*self.rule(ops, x.mean, 0 * x.mean))
        return Moments(self.forward(ops, x.mean))


def as_parameter(value: Any, what: str) -> Parameter:
    """A read-only copy of a Gaussian or an array, so that its owner's later edits change no layer."""
    if not isinstance(value, Gaussian):
        return frozen(value, what)
    if value.cov is not None:
        raise InputError(f"{what} has a covariance, but parameters must be independent (mean-field).")
    return Gaussian(frozen(value.mean, what), frozen(value.var, what))


def frozen(value: Any, what: str) -> np.ndarray:
    """A read-only copy of an array of finite numbers."""
    array = np.array(as_array(value, what), order="C")
    array.flags.writeable = False
    return array


def as_layers(layers: Any, what: str) -> tuple[Layer, ...]:
    """A list of layers as a tuple."""
    if not isinstance(layers, Iterable) or isinstance(layers, str):
        raise InputError(f"{what} must be a list of layers, but is {type(layers).__name__}.")
    layers = tuple(layers)
    for position, layer in enumerate(layers):
        if isinstance(layer, type) and issubclass(layer, Layer):
            raise InputError(f"{what} has the class {layer.__name__} at {position}. Write {layer.__name__}(...).")
        if not isinstance(layer, Layer):
            found = f"{type(layer).__module__}.{type(layer).__name__}"
            raise InputError(f"{what} has an unsupported {found} at {position}. Use the layers of pfplab.layers.")
    return layers


def shapes_through(layers: Iterable[Layer], shape: Shape) -> list[Shape]:
    """The shape of one example before each layer, and after the last."""
    shapes = [shape]
    for position, layer in enumerate(layers):
        name = f"Layer {position} ({type(layer).__name__})"
        try:
            shapes.append(layer.output_shape(shape))
        except InputError as error:
            raise InputError(f"{name} cannot take an input of shape {shape}: {str(error).rstrip('.')}.") from None
        check_size([layer.working_size(shape)], f"{name}'s working array for one example")
        shape = shapes[-1]
    return shapes


def total(*terms: Tensor | None) -> Tensor | None:
    """The sum of the terms that are present, or None."""
    present = [term for term in terms if term is not None]
    return sum(present[1:], present[0]) if present else None


def _brief(value: Any) -> str:
    if isinstance(value, Gaussian):
        return f"Gaussian{list(value.shape)}"
    if isinstance(value, np.ndarray):
        return repr(value.tolist()) if value.size <= 3 else f"array{list(value.shape)}"
    if isinstance(value, tuple) and len(value) == 2 and value[0] == value[1] and isinstance(value[0], int):
        return repr(value[0])
    return repr(value)
