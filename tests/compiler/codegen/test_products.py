"""Matrix products of two activations, whose loops keep a tile of results in registers."""

from dataclasses import replace

import numpy as np
import pytest
from numpy.testing import assert_allclose

from benchmarks.listing import contraction_loops
from pfplab.backend import NumpyBackend
from pfplab.compiler import target
from pfplab.compiler.codegen.build import build
from pfplab.compiler.options import Options, Schedule
from pfplab.compiler.plan.program import assemble
from pfplab.compiler.runtime.kernel import Pass
from pfplab.compiler.trace.tracer import Tracer
from tests.compiler.test_targets import TARGETS

RNG = np.random.default_rng(0)
TABLE = RNG.normal(size=(1, 1, 5, 19))


def products(ops, a, b):
    """Lanes along either factor, lengths that no tile divides, broadcasts, a constant and a lazy factor."""
    a_transposed, b_transposed = (ops.transpose(x, (0, 1, 3, 2)) for x in (a, b))
    return {
        "plain": ops.matmul(a, b),
        "both_transposed": ops.matmul(b_transposed, a_transposed),
        "with_itself": ops.matmul(a * a, a_transposed),
        "broadcast": ops.matmul(a[:, :, None], b[:, None, ::2, :, :3]),
        "constant": ops.matmul(a, ops.constant(TABLE)),
        "outer": ops.matmul(a[..., :1], b[:, :, :1]),
    }


def lowered(compute, shapes, options):
    ops = Tracer(options.dtype)
    inputs = [ops.input(name, shape) for name, shape in zip("xy", shapes, strict=True)]
    return assemble(inputs, compute(ops, *inputs), options)


@pytest.mark.parametrize(
    "options",
    [
        Options(),
        Options(target=replace(target.host(), vector_bytes=64, registers=32)),
        Options(schedule=Schedule.none()),
    ],
    ids=["default", "wide", "unscheduled"],
)
def test_products_are_numpys(options):
    a, b = RNG.standard_normal((2, 3, 17, 5), np.float32), RNG.standard_normal((2, 3, 5, 37), np.float32)
    loaded = Pass(*lowered(products, (a.shape[1:], b.shape[1:]), options), 1)
    for found, (name, expected) in zip(
        loaded.run_operands([a, b]), products(NumpyBackend(), a, b).items(), strict=True
    ):
        assert_allclose(found, expected, atol=1e-5, err_msg=name)


@pytest.mark.parametrize("name", ["avx2", "avx512", "pi3", "pi4"])
def test_the_tile_of_attention_stays_in_vector_registers(name):
    cpu, multiplication = TARGETS[name]
    shapes = (6, 257, 257), (6, 257, 64)
    program, _ = lowered(lambda ops, a, b: {"out": ops.matmul(a, b)}, shapes, Options(target=cpu))
    (loop,) = contraction_loops(build(program).inspect_source("asm"), "loop")["pfp_loop_0"]
    assert len(loop.matching(multiplication)) >= 8
    # For 32-bit ARM, LLVM broadcasts the other factor's entries by way of the stack.
    assert not [line for line in loop.spills if "[]" not in line]
