"""Naming a board, and the code for it under emulation."""

import json
import os
import shutil
import subprocess

import numpy as np
import pytest
import tvm

import pfplab as pfp
from pfplab import layers
from pfplab.compiler import target
from pfplab.compiler.boards import BOARDS, cpu_for
from pfplab.compiler.codegen.build import build
from pfplab.compiler.lowering import lower_moments
from pfplab.compiler.options import Options

PI4 = {"kind": "llvm", "mtriple": "aarch64-linux-gnu", "mcpu": "cortex-a72", "mattr": ["+neon"]}
PI3 = {"kind": "llvm", "mtriple": "armv8a-linux-gnueabihf", "mcpu": "cortex-a53", "mattr": ["+neon"]}
TOOLS = {"pi3": ("arm-linux-gnueabihf-gcc", "qemu-arm"), "pi4": ("aarch64-linux-gnu-gcc", "qemu-aarch64")}
MAIN = """
#include <stdio.h>
#include <time.h>
_Alignas(64) static char weights[WEIGHTS + 1], workspace[WORKSPACE];
static float x[2][SIZE], out[2][SIZE];
int pfp_run(void *, void *, void *, void *, void *, void *, long long);
static double now(void) { struct timespec t; clock_gettime(CLOCK_MONOTONIC, &t); return t.tv_sec * 1e9 + t.tv_nsec; }
int main(void) {
    if (fread(weights, 1, WEIGHTS, stdin) + fread(x, 1, sizeof x, stdin) != WEIGHTS + sizeof x) return 1;
    double elapsed = -now();
    pfp_run(weights, workspace, x[0], x[1], out[0], out[1], EXAMPLES);
    elapsed += now();
    fwrite(&elapsed, 8, 1, stdout), fwrite(workspace, 8, 2, stdout), fwrite(out, 1, sizeof out, stdout);
    return 0;
}
"""


def test_the_host_is_this_machine():
    assert cpu_for("host") == target.host()


@pytest.mark.parametrize("form", [dict, json.dumps, tvm.target.Target])
def test_a_custom_target_gets_its_familys_tiles(form):
    assert cpu_for(form(PI4)) == cpu_for("pi4")
    assert cpu_for(form(PI3)) == cpu_for("pi3")


@pytest.mark.parametrize(("mcpu", "lanes"), [("nehalem", 4), ("haswell", 8), ("skylake-avx512", 16)])
def test_an_x86_core_gets_its_vector_width(mcpu, lanes):
    assert cpu_for({"kind": "llvm", "mtriple": "x86_64-linux-gnu", "mcpu": mcpu}).lanes("float32") == lanes


@pytest.mark.parametrize(
    ("bad", "message"),
    [
        ("pi6", "pi3, pi4, pi5"),
        (None, "Unknown target"),
        ("{kind", "not valid JSON"),
        ({"kind": "cuda"}, "only CPUs"),
        ({**PI4, "mcpu": "haswell"}, "no CPU 'haswell' for aarch64"),
        ({**PI4, "mtriple": "bogus"}, "no x86, ARM or RISC-V"),
        ({**PI4, "cpu": "cortex-a72"}, "TVM refuses"),
    ],
)
def test_a_bad_target_is_refused(bad, message):
    with pytest.raises(pfp.PfpError, match=message):
        cpu_for(bad)


@pytest.mark.parametrize("board", TOOLS)
@pytest.mark.parametrize("layer", [layers.ReLU(), layers.Sigmoid()], ids=["relu", "sigmoid"])
def test_a_rule_and_its_clock_hold_under_emulation(board, layer, tmp_path):
    compiler, emulator = TOOLS[board]
    if not (shutil.which(compiler) and shutil.which(emulator)):
        (pytest.fail if os.environ.get("CI") else pytest.skip)(f"needs {compiler} and {emulator}")
    mean, var = np.meshgrid(np.linspace(-6, 6, 37), np.float32([0, 1e-12, 1e-4, 0.5, 1, 30, 1e6]))
    x, net = pfp.Gaussian(mean.astype(np.float32), var), pfp.Network([layer], (37,))
    program, weights = lower_moments(net, "diagonal", Options(target=BOARDS[board], timed=True), uncertain=True)
    build(program).write_to_file(str(tmp_path / "net.o"))
    (tmp_path / "main.c").write_text(MAIN)
    sizes = {"WEIGHTS": weights.nbytes, "WORKSPACE": program.workspace_bytes, "SIZE": mean.size, "EXAMPLES": len(mean)}
    defines = [f"-D{name}={size}" for name, size in sizes.items()]
    subprocess.run([compiler, "-static", *defines, "main.c", "net.o", "-lm"], cwd=tmp_path, check=True)
    data = weights.tobytes() + np.float32([x.mean, x.var]).tobytes()
    result = subprocess.run([emulator, "a.out"], input=data, cwd=tmp_path, capture_output=True, check=True).stdout

    out = np.frombuffer(result, np.float32, offset=24).reshape(2, *mean.shape)
    exact = pfp.propagate(net, x, covariance="diagonal")
    np.testing.assert_array_less(np.abs(out[1] - exact.var), 1e-3 * exact.var + 1e-9 * x.var + 1e-30)
    np.testing.assert_array_less(np.abs(out[0] - exact.mean), 1e-3 * exact.std + 1e-6 * (1 + np.abs(exact.mean)))
    (elapsed,), (clocked,) = np.frombuffer(result, np.float64, 1), np.frombuffer(result, np.int64, 1, offset=16)
    assert 0 < clocked <= elapsed
