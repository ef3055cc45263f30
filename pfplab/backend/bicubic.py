"""Tables of four smooth functions of two variables."""

from dataclasses import dataclass

import numpy as np

FUNCTIONS = 4
#: Where a cell meets its functions, along each axis. Neighbours share the ends.
NODES = np.array([0, 0.29, 0.71, 1])


@dataclass(frozen=True, eq=False, repr=False)
class Bicubic:
    """Sheets of unit cells, each with a cubic in x and y for each of four functions.

    The four fill a vector register, and a cell is one run of memory. So compiled code reads it without a gather.

    Attributes
    ----------
    coefficients : ndarray of shape (sheets, columns, rows, powers of x, powers of y, functions)
    """

    coefficients: np.ndarray

    @classmethod
    def through(cls, values: np.ndarray) -> "Bicubic":
        """The table that has these `values` at the `NODES`, which take the place of the powers."""
        inverse = np.linalg.inv(np.vander(NODES, increasing=True))
        coefficients = np.einsum("ai,bj,...ijk->...abk", inverse, inverse, values, optimize=True)
        # Powers of such rounding errors would be denormal in float32, which is slow.
        negligible = np.abs(coefficients) < 1e-13 * np.abs(values).max(axis=(0, 1, 2, 3, 4))
        return cls(np.where(negligible, 0.0, coefficients))

    def __call__(self, sheet: np.ndarray, x: np.ndarray, y: np.ndarray) -> np.ndarray:
        """The functions along a new first axis, for x from 0 to the number of columns and y to that of the rows."""
        _, columns, rows, *_ = self.coefficients.shape
        column, row = (np.clip(np.nan_to_num(at), 0, n - 1).astype(int) for at, n in ((x, columns), (y, rows)))
        across, down = (np.polynomial.polynomial.polyvander(at, 3) for at in (x - column, y - row))
        cells = self.coefficients[np.asarray(sheet, int), column, row]
        return np.einsum("...a,...b,...abk->k...", across, down, cells)
