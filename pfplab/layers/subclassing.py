"""Users' layers: making them dataclasses, explaining their mistakes, and finding what they override in a built-in one.

A subclass that overrides a built-in layer's mathematics inherits no structure, since that describes another function.
"""

import dataclasses
import functools
import inspect
from collections.abc import Callable
from typing import Any

from pfplab.errors import InputError, PfpError, warn_user

#: The methods that define a layer's function, and those that define its moment rule.
FORWARD_METHODS = frozenset({"forward", "contract", "align_bias", "join", "merge"})
RULE_METHODS = frozenset({"moments", "moment_rule", "weighted_variance", "merge_moments"})
# Whatever needs one of these asks the layer, so a subclass's own is always used.
_HONOURED = frozenset(
    {"output_shape", "working_size", "with_fields", "window", "expected_slope", "parameter_noise", "structure"}
    | {"branches", "with_branches", "routes", "coefficients", "joined_shape"}
)
_ADVICE = (
    "A layer's code runs on NumPy arrays, torch tensors and the compiler's symbols alike. Use arithmetic and the "
    "methods of ops (ops.exp, not np.exp or math.exp), ops.where in place of if, ops.read(self.p) for a parameter "
    "in a rule, and ops.align(ops.draw(self.p), x) for one in forward."
)


def is_built_in(code: object) -> bool:
    """Whether a class or a function is this package's own."""
    return str(getattr(code, "__module__", "")).startswith("pfplab.")


@functools.lru_cache(maxsize=256)
def overridden(kind: type) -> frozenset[str]:
    """The methods with mathematics in them that `kind` takes from a user's class in place of a built-in one."""
    ours = [base for base in kind.__mro__ if is_built_in(base)]
    methods = {name for base in ours for name, value in vars(base).items() if callable(value)}
    methods = {name for name in methods - _HONOURED if not name.startswith("__")}
    # A built-in method that has been wrapped into a user's class keeps its own module.
    return frozenset(name for name in methods if not is_built_in(getattr(kind, name)))


def describe_unknown(kind: type) -> str:
    """Why a class of layer has no known structure, as a clause."""
    base = next(base for base in kind.__mro__ if is_built_in(base))
    if base is kind or base.__name__ == "Layer":
        return f"{kind.__name__} declares no structure"
    return f"{kind.__name__} overrides {' and '.join(sorted(overridden(kind)))} of {base.__name__}"


def is_older(kind: type, method: str, other: str) -> bool:
    """Whether `kind` inherits `method` from further up than `other`."""
    first, second = ([name in vars(base) for base in kind.__mro__].index(True) for name in (method, other))
    return first > second


def make_dataclass(kind: type) -> None:
    """Turn the annotations of `kind` and its bases into arguments, unless it has a decorator or its own constructor."""
    for base in reversed(kind.__mro__[:-1]):
        decorator = vars(base).get("__dataclass_params__")
        if decorator and decorator.init:
            continue
        if "__init__" in vars(base):
            return
        adds_fields = inspect.get_annotations(base) and not base.__module__.startswith("pfplab.")
        if not decorator and (base is kind or adds_fields):
            inherited = getattr(base, "__dataclass_params__", None)  # Python refuses to mix frozen and plain
            dataclasses.dataclass(frozen=bool(inherited and inherited.frozen), eq=False, repr=False)(base)


def add_explanations(kind: Any) -> None:
    """Make the methods of a user's class explain their failures, and an inherited rule warn that it may not fit."""
    for name in vars(kind).keys() & {"forward", "moments", "moment_rule"}:
        setattr(kind, name, _explained(getattr(kind, name)))
    if overridden(kind) & FORWARD_METHODS and not overridden(kind) & RULE_METHODS:
        kind.moments = _warning_of_old_rule(kind.moments)


def _explained(method: Callable[..., Any]) -> Callable[..., Any]:
    """A user's `forward`, `moment_rule` or `moments`, whose failures in a backend name the layer and the remedy."""

    @functools.wraps(method)
    def run(layer: Any, *args: Any, **kwargs: Any) -> Any:
        name = f"{type(layer).__name__}.{method.__name__}"
        try:
            result = method(layer, *args, **kwargs)
        except PfpError as error:
            if isinstance(error, AttributeError):  # an operation that `ops` lacks
                raise InputError(f"{name} failed: {error}") from error
            raise
        except (TypeError, ValueError, RuntimeError, AttributeError) as error:
            raise InputError(f"{name} failed with {type(error).__name__}: {error}\n{_ADVICE}") from error
        if result is None:
            raise InputError(f"{name} returned nothing. End it with a return statement.")
        return result

    return run


def _warning_of_old_rule(rule: Callable[..., Any]) -> Callable[..., Any]:
    """The `moments` that a subclass inherits though it has changed the forward pass."""

    @functools.wraps(rule)
    def moments(layer: Any, *args: Any, **kwargs: Any) -> Any:
        kind: type = type(layer)
        if not overridden(kind) & RULE_METHODS and (stale := layer._ahead_of_rule()):
            warn_user(
                f"{kind.__name__} overrides {' and '.join(sorted(stale))} but inherits its moment rule, which "
                "may describe another function. Give it a rule of its own, and test that with pfp.check_layer."
            )
        return rule(layer, *args, **kwargs)

    return moments
