import numpy as np
import pandas as pd
import pytest
import torch

from pfplab import PfpError
from pfplab.checks import MAX_BYTES, as_array, as_flag, as_int, as_number, check_size


@pytest.mark.parametrize(
    ("value", "dtype"),
    [
        ([[1, 0]], np.float64),
        (np.array([[True, False]]), np.float64),
        (np.array([[1, 0]], np.uint8), np.float64),
        (np.array([[1, 0]], np.float16), np.float32),
        (np.array([[1, 0]], ">f4"), np.float32),
        (np.array([[1, 0]], np.longdouble), np.float64),
        (np.ma.array([[1.0, 0]]), np.float64),
        (torch.tensor([[1, 0]], dtype=torch.bfloat16), np.float32),
        (pd.DataFrame({"size": [1.0], "wet": [False]}), np.float64),
    ],
)
def test_numbers_of_any_type_become_native_floats(value, dtype):
    array = as_array(value, "x")
    assert (type(array), array.dtype, array.tolist()) == (np.ndarray, dtype, [[1, 0]])


@pytest.mark.parametrize(
    "value",
    [[1, None], ["1"], [1j], {"a": 1}, [10**400], torch.eye(2).to_sparse(), pd.DataFrame({"a": [1], "b": ["2"]})],
    ids=lambda value: type(value).__name__,
)
def test_other_things_are_refused(value):
    with pytest.raises(PfpError, match=r"The thing must .* numbers"):
        as_array(value, "The thing")


def test_scalars_may_come_from_numpy():
    assert (as_int(np.int8(3), "n"), as_number(np.float32(0.5), "p"), as_flag(np.True_, "flag")) == (3, 0.5, True)


def test_the_size_limit_is_exact_and_does_not_overflow():
    check_size((MAX_BYTES // 8,), "x")
    with pytest.raises(PfpError, match="would take 9 GiB, and the limit is 8 GiB"):
        check_size((MAX_BYTES // 8 + 1,), "x")
    with pytest.raises(PfpError):
        check_size(np.array([2**32, 2**32]), "x")
