"""Uncertainty from one pass through a Bayesian neural network: the Probabilistic Forward Pass."""

from pfplab import datasets, layers
from pfplab.errors import PfpError
from pfplab.gaussian import Gaussian
from pfplab.models import load
from pfplab.network import Network
from pfplab.propagation import propagate
from pfplab.sampling import sample
from pfplab.storage import save

__version__ = "0.1.0"

__all__ = [
    "Gaussian",
    "Network",
    "PfpError",
    "datasets",
    "layers",
    "load",
    "propagate",
    "sample",
    "save",
]
