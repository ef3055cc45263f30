"""One reader for each Bayesian library, for its live objects and for its files.

To add a library, write a module with a `Library` and list it in `LIBRARIES`. A library whose layers store a mean and
a scale needs only a row in `bayesian_layers.py`.
"""

from collections.abc import Mapping
from typing import Any

from pfplab.errors import InputError
from pfplab.importers.libraries import bayesian_layers, ivon, laplace, pyro
from pfplab.importers.libraries.posterior import Posterior, from_mapping

#: In the order in which they take their keys from a file.
LIBRARIES = (pyro.LIBRARY, bayesian_layers.LIBRARY, ivon.LIBRARY, laplace.LIBRARY)

#: The names of the ways in which a stored value becomes a variance.
CONVENTIONS = tuple(dict.fromkeys(name for library in LIBRARIES for name in library.conventions))


def read_live(module: Any, given: Any, needs_noise: bool = False) -> Posterior:
    """Read what was `given` as the posterior of `module`: a library's object, a mapping of variances, or None."""
    if given is None:
        return Posterior()
    if isinstance(given, Mapping):
        return from_mapping(module, given)
    for library in LIBRARIES:
        if posterior := library.read_live(module, given, needs_noise):
            return posterior
    raise InputError(
        f"A posterior of type {type(given).__name__} is not supported. Give a Pyro AutoNormal or "
        "AutoDiagonalNormal guide, an IVON optimiser, a Laplace fit, or {parameter name: variance}."
    )
