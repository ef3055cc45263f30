"""Calling compiled code: the short path for one example, threads and working memory."""

import threading
import tracemalloc
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from numpy.testing import assert_array_equal

import pfplab as pfp
from tests.support import assert_within_tolerance, random_gaussian, small_cnn

NET = small_cnn()
X = random_gaussian(np.random.default_rng(0), (20_003, *NET.input_shape)).mean.astype(np.float32)
EXAMPLES = X[:40, None]  # each has the type and shape that take the short path


@pytest.fixture(scope="module")
def model():
    return pfp.compile(NET, strategy="pass")


def spoilt(value):
    x = EXAMPLES[0].copy()
    x.flat[-1] = value
    return x


@pytest.mark.parametrize(("value", "message"), [(np.nan, "NaN"), (-np.inf, "infinit"), (1e30, "overflowed float32")])
def test_one_bad_example_is_refused_and_the_next_is_served(model, value, message):
    model(EXAMPLES[0])
    with pytest.raises(pfp.PfpError, match=message):
        model(spoilt(value))
    assert_within_tolerance(model(EXAMPLES[1]), pfp.propagate(NET, EXAMPLES[1]))


def test_one_examples_result_is_never_overwritten(model):
    results = [model(x) for x in EXAMPLES]
    for x, result in zip(EXAMPLES, results, strict=True):
        assert_within_tolerance(result, pfp.propagate(NET, x))


def test_one_example_may_be_strided_or_read_only(model):
    for x in (
        EXAMPLES[0][..., ::-1],
        np.asfortranarray(EXAMPLES[0]),
        np.broadcast_to(np.float32(1), EXAMPLES[0].shape),
    ):
        assert_within_tolerance(model(x), pfp.propagate(NET, x))


def test_threads_share_neither_results_nor_errors(model):
    def outcome(x):
        try:
            return model(x).cov.tolist()
        except pfp.PfpError:
            return None

    inputs = [*EXAMPLES[:7], spoilt(np.nan)]
    expected = list(map(outcome, inputs))
    with ThreadPoolExecutor(4) as pool:
        assert list(pool.map(outcome, inputs * 300)) == expected * 300


def test_two_threads_give_what_one_gives(model):
    before, two = set(threading.enumerate()), pfp.compile(NET, threads=2, strategy="pass")
    for x in (X[:1], X[:100], X):
        found, expected = two(x), model(x)
        # An example at the edge of a thread's share may meet another tile, which rounds differently.
        assert_within_tolerance(found, expected)
    assert set(threading.enumerate()) - before
    assert_array_equal(two(X).cov, found.cov)


def test_an_error_in_the_second_threads_share_is_raised():
    with pytest.raises(pfp.PfpError, match="NaN"):
        pfp.compile(NET, threads=2, strategy="pass")(np.concatenate([X, spoilt(np.nan)]))


def test_working_memory_does_not_grow_with_the_batch():
    def beyond_the_result(size):
        model = pfp.compile(NET, strategy="pass")
        tracemalloc.start()
        try:
            out = model(X[:size])
            return tracemalloc.get_traced_memory()[1] - out.mean.nbytes - out.var.nbytes - out.cov.nbytes
        finally:
            tracemalloc.stop()

    assert beyond_the_result(20_000) < beyond_the_result(100) + 10_000  # under a byte for each example
