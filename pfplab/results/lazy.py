"""The names from pandas and matplotlib that results need, without their imports, which would slow ``import pfplab``.

``pd`` imports pandas when it is first used, so annotations put it in quotes. `Axes` and `Figure` only annotate.
"""

from importlib import import_module
from typing import TYPE_CHECKING, Any

__all__ = ["Axes", "Figure", "pd"]


class _LazyPandas:
    def __getattr__(self, name: str) -> Any:
        return getattr(import_module("pandas"), name)


if TYPE_CHECKING:
    import pandas as pd
    from matplotlib.axes import Axes
    from matplotlib.figure import Figure
else:
    pd, Axes, Figure = _LazyPandas(), Any, Any
