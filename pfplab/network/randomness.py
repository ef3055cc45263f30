"""What is random in a network."""

import sys
from typing import Any

from pfplab.distributions.base import varies
from pfplab.distributions.gaussian import Gaussian
from pfplab.errors import warn_user
from pfplab.layers import Dropout
from pfplab.layers.overrides import is_built_in
from pfplab.network.structure import Network


class NothingRandomWarning(UserWarning):
    """A network with nothing random in it was asked for its uncertainty."""


def is_random(net: Network) -> bool:
    """Whether any parameter has a variance, or any dropout is on."""
    return has_dropout(net) or any(varies(each) for _, layer in net.walk() for each in layer.parameters().values())


def is_certain(net: Network) -> bool:
    """Whether `net` has a task, and surely no model uncertainty. A user's layer may have noise of its own."""
    return not is_random(net) and all(is_built_in(type(layer)) for _, layer in net.walk()) and bool(net.head.name)


def warn_if_certain(net: Network, x: Any) -> None:
    """Warn if a user, or the command line, has called the calling function with plain inputs for a certain network."""
    caller = sys._getframe(2).f_globals.get("__name__", "")
    is_internal = caller.startswith("pfplab.") and not caller.startswith("pfplab.cli.")
    if not is_internal and not isinstance(x, Gaussian) and is_certain(net):
        warn_user(
            "Nothing is random in this network: no weight has a variance and no dropout is on, so its model "
            "uncertainty is zero for every input. For Monte-Carlo dropout, import it with dropout=True (--dropout). "
            "To fit a posterior, use pfp.training.train.",
            NothingRandomWarning,
        )


def has_dropout(net: Network) -> bool:
    """Whether any dropout is on."""
    return any(isinstance(layer, Dropout) and 0 < layer.p < 1 for _, layer in net.walk())
