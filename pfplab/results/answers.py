"""A prediction in words and bars: what a task's view gives, and the explorer's panels draw."""

from typing import NamedTuple

import numpy as np


class Titles(NamedTuple):
    """The words of a task: for its outputs and their axis, its prediction and its axis, and its uncertainty."""

    outputs: str
    outputs_axis: str
    prediction: str
    prediction_axis: str
    uncertainty: str
    parts: str


class Answer(NamedTuple):
    """One method's result: in words, as a bar from and to for each row, and its two kinds of uncertainty."""

    words: str
    bars: np.ndarray
    aleatoric: float
    epistemic: float
    parts: str


def rounded(value: float, digits: int = 2) -> str:
    return f"{float(f'{value:.{digits}g}'):,g}".replace("-", "\N{MINUS SIGN}")
