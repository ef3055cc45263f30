"""Deep networks, whose driver is cut into parts. benchmarks/depth.py measures their compile time."""

import re

import numpy as np
import pytest

import pfplab as pfp
from pfplab import layers
from pfplab.compiler.codegen.build import scheduled_module
from pfplab.compiler.lowering import lower_draws, lower_moments
from pfplab.compiler.options import Options
from pfplab.strategies.fixed import FixedDraws
from tests.support import assert_within_tolerance, random_conv, random_dense, random_gaussian


def deep(kind, depth):
    """Residual blocks, so that the output depends on every layer."""
    rng = np.random.default_rng(0)

    def block():
        linear = random_dense(rng, 4, 4) if kind == "dense" else random_conv(rng, (2, 2, 1, 1))
        return layers.Residual([linear, layers.ReLU(), layers.Normalize(0.0, 8.0)])

    return pfp.Network([block() for _ in range(depth)], (4,) if kind == "dense" else (2, 3, 3))


@pytest.mark.parametrize("kind", ["dense", "convolution"])
def test_a_deep_network_matches_the_reference_and_times_each_layer(kind):
    net = deep(kind, 20)
    fast, x = pfp.compile(net, "diagonal"), np.random.default_rng(1).normal(size=(29, *net.input_shape))
    assert "pfp_part_" in fast.tir()
    assert_within_tolerance(fast(x), pfp.propagate(net, x, "diagonal"))
    seconds = fast.layer_seconds(x)
    assert len(seconds) >= 40
    assert min(seconds.values()) > 0


@pytest.mark.parametrize("kind", ["dense", "convolution"])
def test_no_function_grows_with_depth(kind):
    def most_calls(depth):
        module = scheduled_module(lower_moments(deep(kind, depth), "diagonal", Options())[0])
        return max(len(re.findall("call_extern", function.script())) for function in module.functions.values())

    assert most_calls(80) == most_calls(40)


def test_a_long_chain_of_activations_is_cut_into_loops():
    def chain(depth):
        return pfp.Network(
            [layer for _ in range(depth) for layer in (layers.Normalize(0.02, 0.9), layers.ReLU())], (9,)
        )

    def longest_loop(depth):
        program, _ = lower_moments(chain(depth), "diagonal", Options(), uncertain=True)
        return max(len(call.kernel.instructions) for call in program.calls)

    assert longest_loop(96) < 1.1 * longest_loop(24)
    x = random_gaussian(np.random.default_rng(0), (3, 9))
    assert_within_tolerance(pfp.compile(chain(24), "diagonal")(x), pfp.propagate(chain(24), x, "diagonal"))


@pytest.mark.parametrize("precision", ["float32", "float16"])
def test_the_steps_of_a_recurrent_layer_share_their_weights_and_their_kernels(precision):
    rng, options = np.random.default_rng(0), Options(precision)
    layer = layers.GRU(*(random_gaussian(rng, shape) for shape in ((48, 2), (48, 16), (48,), (48,))))

    def sizes(steps):
        net = pfp.Network([layer, layers.Slice(np.s_[:, -1]), random_dense(rng, 16, 2)], (steps, 2))
        programs = lower_moments(net, "sweep", options)[0], lower_draws(FixedDraws(net, 8, 0), options)[0]
        return np.array([(each.weight_bytes, len({call.kernel for call in each.calls})) for each in programs])

    assert (sizes(12) <= 1.1 * sizes(6)).all()
