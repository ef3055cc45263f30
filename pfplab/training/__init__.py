"""Variational training in PyTorch, for any network of layers. Needs the extra ``train``."""

from pfplab.errors import UnavailableError

try:
    import torch  # noqa: F401
except ImportError as error:
    raise UnavailableError(
        f"Training needs PyTorch, which cannot be imported ({error}). "
        "Install the extra 'train': pip install 'pfplab[train]'"
    ) from error

from pfplab.training.loop import train
from pfplab.training.result import TrainingResult

__all__ = ["TrainingResult", "train"]
