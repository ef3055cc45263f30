"""The figures of a thesis, each computed and then drawn. docs/figures.md shows them."""

from pfplab.figures.data import Dataset, NotApplicableError
from pfplab.figures.registry import NAMES
from pfplab.figures.result import Result
from pfplab.figures.runner import compute, make
from pfplab.figures.study import Study

__all__ = ["NAMES", "Dataset", "NotApplicableError", "Result", "Study", "compute", "make"]
