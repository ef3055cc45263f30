"""Load a model by name or from a file."""

from pfplab.formats.files import PathLike
from pfplab.network import Network
from pfplab.resources import bundled
from pfplab.storage import read_network


def load(model: PathLike) -> Network:
    """Load a bundled model, or a file that `save` wrote."""
    models = {path.stem: path for path in sorted(bundled("data").glob("*.safetensors"))}
    return read_network(models.get(model, model) if isinstance(model, str) else model)
