"""The schedule rules on processors other than this one."""

import functools
import re
from dataclasses import replace

import numpy as np
import pytest

import pfplab as pfp
from benchmarks.listing import contraction_loops
from pfplab.compiler import target
from pfplab.compiler.boards import BOARDS
from pfplab.compiler.codegen.build import build
from pfplab.compiler.lowering import lower_moments
from pfplab.compiler.model import CompiledModel
from pfplab.compiler.options import Options
from tests.support import assert_within_tolerance, random_gaussian

X86, ARM = "x86_64-linux-gnu", "aarch64-linux-gnu"
#: Each processor, and a multiplication in its full-width registers.
TARGETS = {
    "sse": (replace(target.SSE, mtriple=X86), r"mulps\t.*%xmm"),
    "avx2": (replace(target.AVX2, mtriple=X86), r"vfmadd\d+ps\t.*%ymm"),
    "avx512": (replace(target.AVX512, mtriple=X86), r"vfmadd\d+ps\t.*%zmm"),
    "neon": (replace(target.NEON, mtriple=ARM), r"fmla\tv\d+\.4s"),
}
BOARD_MULTIPLICATIONS = {"pi3": r"vfma\.f32\tq", "pi4": r"fmla\tv\d+\.4s", "pi5": r"fmla\tv\d+\.4s"}
TARGETS |= {name: (BOARDS[name], pattern) for name, pattern in BOARD_MULTIPLICATIONS.items()}
CASES = [(name, "lenet5") for name in TARGETS] + [(name, model) for name in BOARDS for model in ("mlp", "resnet")]


@functools.cache
def inner_loops(name, model):
    program, _ = lower_moments(pfp.load(model), "output", Options(target=TARGETS[name][0]))
    kernels = contraction_loops(build(program).inspect_source("asm"))
    assert len(kernels) >= 5
    assert all(kernels.values())
    return [loop for loops in kernels.values() for loop in loops]


@pytest.mark.parametrize(("name", "model"), CASES)
def test_contraction_loops_use_whole_vectors(name, model):
    halves = {loop.kernel for loop in inner_loops(name, model) if not loop.matching(TARGETS[name][1])}
    assert len(halves) == (name == "avx512")  # the six channels of LeNet's first convolution fit half of that vector
    for loop in inner_loops(name, model):
        assert loop.kernel not in halves or loop.matching(TARGETS["avx2"][1]), loop.kernel
        if name in BOARDS:
            assert all(re.search(r"\tq\d|\.4s", line) for line in loop.multiplications), loop.kernel


@pytest.mark.parametrize(("name", "model"), CASES)
def test_contraction_loops_spill_no_vector(name, model):
    for loop in inner_loops(name, model):
        assert not loop.spills, loop.kernel


@pytest.mark.parametrize("name", ["sse", "pi3", "pi4"])
def test_tiles_that_are_too_large_are_seen_to_spill(name):
    cpu = replace(TARGETS[name][0], registers=60, positions=32)
    net = pfp.Network([pfp.layers.Dense(np.ones((64, 50)))], (50,))
    program, _ = lower_moments(net, "diagonal", Options(target=cpu))
    kernels = contraction_loops(build(program).inspect_source("asm"))
    assert any(loop.spills for loops in kernels.values() for loop in loops)


@pytest.mark.parametrize("name", ["sse", "avx2", "avx512", "neon", "pi3"])
def test_each_processors_tiling_gives_the_right_numbers_here(name):
    cpu, _ = TARGETS[name]
    here = replace(target.host(), vector_bytes=cpu.vector_bytes, registers=cpu.registers, positions=cpu.positions)
    net = pfp.models.lenet5(channels=(6, 19), kernel_size=3, widths=(70,), input_shape=(1, 13, 15))
    x = random_gaussian(np.random.default_rng(0), (17, *net.input_shape)).mean
    assert_within_tolerance(CompiledModel(net, "output", 1, Options(target=here))(x), pfp.propagate(net, x, "output"))


def test_a_model_shows_its_assembly():
    assert "pfp_run:" in pfp.compile(pfp.Network([pfp.layers.Dense([[1.0, 2.0]])], (2,))).assembly()
