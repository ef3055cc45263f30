"""Pyro: guides, live and from a file, and the models that show their sites and their noise."""

from typing import Any

from pfplab.errors import InputError
from pfplab.importers.libraries.posterior import Posterior, is_a
from pfplab.importers.libraries.pyro import files
from pfplab.importers.libraries.reading import Library


def _read_live(module: Any, guide: Any, needs_noise: bool) -> Posterior | None:
    if type(guide).__name__ == "AutoNormalMessenger":
        raise InputError(
            "A live AutoNormalMessenger is not supported. Save pyro.get_param_store(), and give that file to "
            "pfp.import_checkpoint with convention='pyro-exp'."
        )
    if not is_a(guide, "pyro", "AutoGuide"):
        return None
    from pfplab.importers.libraries.pyro.guides import read_guide  # it loads Pyro

    return read_guide(module, guide, needs_noise)


LIBRARY = Library(files.SCALES, _read_live, files.read_named, may_be_partial=True)
