"""The schedule's switches, and the tools that show what they do."""

import functools
import pickle

import numpy as np
import pytest
from numpy.testing import assert_allclose

import pfplab as pfp
from pfplab import layers
from tests.support import assert_within_tolerance, random_conv, random_dense, random_gaussian, small_cnn

RNG = np.random.default_rng(0)
# Each switch gets the smallest network that it acts on.
DENSE = pfp.Network([random_dense(RNG, 5, 19), random_dense(RNG, 19, 21)], (5,))
CONV = pfp.Network([random_conv(RNG, (19, 2, 2, 2))], (2, 4, 4))
WIDE = pfp.Network([random_conv(RNG, (32, 32, 3, 3))], (32, 10, 10))
POOL = pfp.Network([random_conv(RNG, (3, 1, 1, 1)), layers.ReLU(), layers.MaxPool2d(2)], (1, 4, 6))
SWITCHES = {
    "reorder": (CONV, False),
    "vectorize": (CONV, False),
    "blocking": (CONV, False),
    "unroll": (CONV, False),
    "packing": (CONV, False),
    "pooling": (POOL, "generic"),
    "elementwise": (POOL, "generic"),
    "moments": (DENSE, "raw"),
    "convolutions": (WIDE, "direct"),
}


@functools.cache
def default_tir(net):
    return pfp.compile(net, "diagonal").tir()


def checked(net, schedule):
    """The compiled model, once it has matched the reference on a batch that uses every kernel."""
    fast, x = (
        pfp.compile(net, "diagonal", schedule=schedule),
        random_gaussian(np.random.default_rng(1), (17, *net.input_shape)).mean,
    )
    assert_within_tolerance(fast(x), pfp.propagate(net, x, "diagonal"))
    return fast


@pytest.mark.parametrize("name", SWITCHES)
def test_a_switch_changes_the_code_and_keeps_the_result(name):
    net, value = SWITCHES[name]
    assert checked(net, pfp.Schedule(**{name: value})).tir() != default_tir(net)


def test_one_loop_and_two_are_other_code_with_the_same_result():
    one, two = (checked(DENSE, pfp.Schedule(loops=loops)).tir() for loops in ("one", "two"))
    assert len({one, two, default_tir(DENSE)}) == 3


def test_every_switch_is_tested():
    assert set(vars(pfp.Schedule())) == {*SWITCHES, "loops"}


def test_no_schedule_at_all_keeps_the_result_and_survives_pickling():
    plain = checked(small_cnn(), pfp.Schedule.none())
    code = pickle.loads(pickle.dumps(plain)).tir()
    assert "pfp_contraction" in code
    assert "T.vectorized" not in code
    assert "T.vectorized" in default_tir(CONV)


@pytest.mark.parametrize("switch", [{"unroll": "no"}, {"pooling": "fast"}, {"loops": 2}, {"moments": None}])
def test_a_bad_switch_is_named(switch):
    with pytest.raises(pfp.PfpError, match=next(iter(switch))):
        pfp.Schedule(**switch)


def test_a_schedule_must_be_a_schedule():
    with pytest.raises(pfp.PfpError, match=r"pfp\.Schedule"):
        pfp.compile(CONV, schedule="none")


def test_layer_seconds_names_the_layers_and_leaves_the_model_as_it_was():
    fast, x = pfp.compile(DENSE, "diagonal"), np.ones((1, 5), np.float32)
    seconds = fast.layer_seconds(x, repeats=3)
    assert list(seconds) == ["0 Dense", "1 Dense"]
    assert min(seconds.values()) >= 0
    assert_within_tolerance(fast(x), pfp.propagate(DENSE, x, "diagonal"))


@pytest.mark.parametrize("length", [1, 9, 67, 1000])
def test_a_pipelined_rule_is_right_at_both_ends_of_any_run(length):
    net = pfp.Network([layers.ReLU()], (length,))
    x = random_gaussian(np.random.default_rng(length), (2, length))
    assert_within_tolerance(pfp.compile(net, "diagonal")(x), pfp.propagate(net, x, "diagonal"), x.var)


def test_eight_chained_relus():
    net = pfp.Network([random_dense(np.random.default_rng(0), 5, 19), *[layers.ReLU()] * 8], (5,))
    checked(net, None)


def test_a_chain_of_kernels_gives_the_right_means():
    # LLVM once miscompiled such a chain when it inlined the kernels into their caller.
    rng = np.random.default_rng(0)
    chain = [random_dense(rng, *sizes) for sizes in [(3, 8), (8, 8), (8, 8), (8, 5), (5, 2)]]
    net, x = pfp.Network(chain, (3,)), rng.normal(size=(17, 3)).astype(np.float32)
    expected = functools.reduce(lambda h, dense: h @ dense.weight.mean.T + dense.bias.mean, chain, x)
    fast = pfp.compile(net, "diagonal")
    for size in (1, 4, 17):
        assert_allclose(fast(x[:size]).mean, expected[:size], atol=1e-5)


def test_a_normalize_that_float32_cannot_serve_warns(recwarn):
    net = pfp.Network([layers.Normalize(1e6, 1.0)], (2,))
    with pytest.warns(UserWarning, match="0 Normalize.*float64"):
        pfp.compile(net)
    assert pfp.compile(net, dtype="float64")([1e6 + 0.01, 1e6]).mean[0] == pytest.approx([0.01, 0], abs=1e-9)
    pfp.compile(pfp.Network([layers.Normalize(100.0, 1.0)], (2,)))
    assert not [warning for warning in recwarn if "Normalize" in str(warning.message)]
