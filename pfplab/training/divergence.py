"""Finds the layer in which a run stopped being finite."""

from collections.abc import Callable, Sequence

from pfplab.backend import Moments
from pfplab.errors import InputError
from pfplab.layers import Layer
from pfplab.network import Path
from pfplab.training.posterior import MeanField

#: Runs layers on an input.
Pass = Callable[[Sequence[Layer], Moments], Moments]


def diverged(epoch: int, cause: str) -> InputError:
    """The error for a `cause` in this epoch, counted from 0."""
    return InputError(
        f"Training diverged in epoch {epoch + 1}: {cause}. Lower learning_rate, or check the scale of the data."
    )


def broken_parameter(posterior: MeanField) -> str | None:
    """The last parameter that overflowed: a bad gradient spreads from its source to the layers before it."""
    for path, layer in reversed(list(posterior.template.walk())):
        for name, parameter in layer.parameters().items():
            if not posterior.factor(parameter).is_finite():
                return f"the {name} of {layer_name(path, layer)} overflowed"
    return None


def broken_output(run: Pass, layers: Sequence[Layer], x: Moments, prefix: Path = ()) -> str | None:
    """The first layer whose output is not finite, and within a container the innermost."""
    for position, layer in enumerate(layers):
        path, out = (*prefix, position), run([layer], x)
        if not all(part.isfinite().all() for part in (out.mean, out.var) if part is not None):
            inner = (broken_output(run, branch, x, (*path, name)) for name, branch in layer.branches().items())
            return next(filter(None, inner), f"the output of {layer_name(path, layer)} is not finite")
        x = out
    return None


def layer_name(path: Path, layer: Layer) -> str:
    """Such as "layer 2 (Dense)"."""
    return f"layer {path[0] if len(path) == 1 else path} ({type(layer).__name__.removeprefix('Training')})"
