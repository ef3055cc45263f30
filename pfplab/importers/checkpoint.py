"""From a checkpoint file to a network."""

from typing import Any

from pfplab.checks import as_choice, as_number
from pfplab.errors import FormatError, InputError
from pfplab.formats.files import PathLike, as_path
from pfplab.formats.torch_archive import read_torch_archive
from pfplab.importers.architectures import ARCHITECTURES, assemble
from pfplab.importers.pyro import read_as_declared, read_as_published
from pfplab.layers import Normalize
from pfplab.network import Network

#: Each turns a file's content into parameters by name, such as "fc1.weight".
CONVENTIONS = {"pyro": read_as_declared, "published": read_as_published}


def import_checkpoint(
    path: PathLike,
    architecture: str | None = None,
    *,
    normalize: tuple[Any, Any] | None = None,
    convention: str | None = None,
    rescale: float = 1.0,
) -> Network:
    """Read a Pyro param store with an ``AutoNormal`` guide. It needs no torch, and runs nothing from the file.

    Parameters
    ----------
    path : str or Path
        A file from ``pyro.get_param_store().save(path)``.
    architecture : {"lenet5", "mlp"}
        Required, since a checkpoint does not record it. Both take ``(1, 28, 28)`` and use ReLU.
        The widths come from the file.
    normalize : (mean, std), optional
        The standardisation used in training, which becomes a first `Normalize` layer. Without it, the network
        takes input as its training code gave it.
    convention : {"pyro", "published"}, optional
        How a stored scale u becomes a variance. "pyro", the default, follows the constraint in the file:
        softplus(u)² or exp(2u). "published" takes exp(u), as the published PFP library does.
    rescale : float
        A factor for every variance. The published library suggests 0.7 with its reading.
    """
    path = as_path(path)
    architecture = as_choice(architecture, ARCHITECTURES, "architecture")
    read = CONVENTIONS[as_choice("pyro" if convention is None else convention, CONVENTIONS, "convention")]
    rescale = as_number(rescale, "rescale", minimum=0)
    preprocessing = [] if normalize is None else [_as_normalize(normalize)]
    content = read_torch_archive(path)
    try:
        net = assemble(architecture, read(content))
    except (FormatError, InputError) as error:
        raise type(error)(f"Cannot import {path}. {error}") from error
    return Network([*preprocessing, *net.layers], net.input_shape).rescale(rescale)


def _as_normalize(normalize: Any) -> Normalize:
    try:
        mean, std = normalize
    except (TypeError, ValueError):
        raise InputError(f"normalize must be (mean, std), such as (0.1307, 0.3081), but is {normalize!r}.") from None
    return Normalize(mean, std)
