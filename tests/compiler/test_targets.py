"""The schedule rules on processors other than this one."""

import functools
import re
from dataclasses import replace

import numpy as np
import pytest

import pfplab as pfp
from pfplab.compiler import target
from pfplab.compiler.codegen.build import build
from pfplab.compiler.lowering import lower_moments
from pfplab.compiler.model import CompiledModel
from pfplab.compiler.options import Options
from tests.support import assert_within_tolerance, random_gaussian

X86, ARM = "x86_64-linux-gnu", "aarch64-linux-gnu"
#: Each processor, and a multiplication in its full-width registers.
TARGETS = {
    "sse": (replace(target.SSE, mtriple=X86), r"\tmulps\t.*%xmm"),
    "avx2": (replace(target.AVX2, mtriple=X86), r"\tvfmadd\d+ps\t.*%ymm"),
    "avx512": (replace(target.AVX512, mtriple=X86), r"\tvfmadd\d+ps\t.*%zmm"),
    "neon": (replace(target.NEON, mtriple=ARM), r"\tfmla\tv\d+\.4s"),
}
MULTIPLICATION = r"\t(v?mul[ps]s|vfmadd|fmla|fmul|fmadd)"
VECTOR_REGISTER = r"%[xyz]mm\d|\b[qdsv]\d+\b"


@functools.cache
def contraction_loops(name):
    """LeNet-5's innermost loops that multiply, each with its kernel and the registers that point to the stack."""
    program, _ = lower_moments(pfp.models.lenet5(), "output", Options(target=TARGETS[name][0]))
    assembly, found = build(program).inspect_source("asm"), []
    for kernel, body in re.findall(r"^(pfp_contraction_\d+_body):(.*?)^\.Lfunc_end", assembly, re.M | re.S):
        has_frame = re.search(r"movq\t%rsp, %rbp|(mov|add)\tx29, sp", body)
        stack = r"%rsp|%rbp|\[sp|\[x29" if has_frame else r"%rsp|\[sp"
        loops = re.findall(r"^(\.LBB\w+):((?:(?!^\.LBB).)*?)\s\1$", body, re.M | re.S)
        multiplying = [(kernel, loop.splitlines(), stack) for _, loop in loops if re.search(MULTIPLICATION, loop)]
        assert multiplying, kernel
        found += multiplying
    return found


@pytest.mark.parametrize("name", TARGETS)
def test_contraction_loops_use_whole_vectors(name):
    loops = contraction_loops(name)
    assert len(loops) >= 5
    for kernel, lines, _ in loops:
        assert any(re.search(TARGETS[name][1], line) for line in lines), kernel


@pytest.mark.parametrize("name", TARGETS)
def test_contraction_loops_spill_no_vector(name):
    for kernel, lines, stack in contraction_loops(name):
        assert not [line for line in lines if re.search(stack, line) and re.search(VECTOR_REGISTER, line)], kernel


@pytest.mark.parametrize("name", TARGETS)
def test_each_processors_tiling_gives_the_right_numbers_here(name):
    cpu, _ = TARGETS[name]
    here = replace(target.host(), vector_bytes=cpu.vector_bytes, registers=cpu.registers)
    net = pfp.models.lenet5(channels=(6, 19), kernel_size=3, widths=(70,), input_shape=(1, 13, 15))
    x = random_gaussian(np.random.default_rng(0), (17, *net.input_shape)).mean
    assert_within_tolerance(CompiledModel(net, "output", 1, Options(target=here))(x), pfp.propagate(net, x))


def test_a_model_shows_its_assembly():
    assert "pfp_run:" in pfp.compile(pfp.Network([pfp.layers.Dense([[1.0, 2.0]])], (2,))).assembly()
