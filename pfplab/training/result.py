"""What a training run returns."""

from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

from pfplab.network import Network

if TYPE_CHECKING:
    import pandas as pd


@dataclass(frozen=True, eq=False, repr=False)
class TrainingResult:
    """A trained network, and how it got there.

    Attributes
    ----------
    network : Network
    history : pandas.DataFrame
        One row an epoch, averaged over its training examples under one draw each: ``nll`` and ``kl``
        in nats an example, ``loss`` (nll + kl_weight·kl) and ``accuracy``.
    """

    network: Network
    history: "pd.DataFrame"

    def plot(self, ax: Any = None) -> Any:
        """Draw the loss and its two terms by epoch, and return the axes."""
        ax = self.history[["loss", "nll", "kl"]].plot(ax=ax, logy=True, marker=".", ylabel="nats an example")
        ax.xaxis.get_major_locator().set_params(integer=True)
        return ax

    def __repr__(self) -> str:
        return self.history.to_string(float_format="{:.4f}".format)

    def _repr_html_(self) -> str:
        return self.history.to_html(float_format="{:.4f}".format)
