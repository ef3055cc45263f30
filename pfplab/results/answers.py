"""A prediction in words and bars: what a task's view gives, and the explorer's panels draw."""

from typing import NamedTuple

import numpy as np


class Titles(NamedTuple):
    """A task's titles and axis labels for the panels of its outputs, its prediction and its uncertainty."""

    outputs: str
    outputs_axis: str
    prediction: str
    prediction_axis: str
    uncertainty: str
    parts: str


class Answer(NamedTuple):
    """One method's result: as text, as the start and end of a bar for each row, and as its two uncertainties."""

    words: str
    bars: np.ndarray
    aleatoric: float
    epistemic: float
    parts: str


def rounded(value: float, digits: int = 2) -> str:
    return f"{float(f'{value:.{digits}g}'):,g}".replace("-", "\N{MINUS SIGN}")
