"""Instruction counts of the boards' dense and convolution kernels, and llvm-mca's estimates. Nothing is timed.

The second table needs the cross compilers and QEMU.
"""

import itertools
import re
import shutil
import statistics
import subprocess
import tempfile

import numpy as np
from listing import InnerLoop, contraction_loops

import pfplab as pfp
from pfplab.compiler.boards import BOARDS
from pfplab.compiler.codegen.build import build
from pfplab.compiler.lowering import lower_forward, lower_moments
from pfplab.compiler.options import Options
from pfplab.compiler.plan.program import Program
from pfplab.compiler.target import Cpu

ITERATIONS = 100
TOOLS = {"pi3": ("arm-linux-gnueabihf-gcc", "qemu-arm"), "pi4": ("aarch64-linux-gnu-gcc", "qemu-aarch64")}
#: It runs one example of zeros for each of its arguments.
MAIN = """
_Alignas(64) static char memory[4][1 << 22];
int pfp_run(void *, void *, void *, void *, long long);
int main(int count, char **arguments) { return pfp_run(memory[0], memory[1], memory[2], memory[3], count - 1); }
"""


def estimated_cycles(loop: InnerLoop, cpu: Cpu) -> float:
    """The cycles of one iteration in LLVM's model of the core, with all data in the first-level cache."""
    command = ["llvm-mca", f"-mtriple={cpu.mtriple}", f"-mcpu={cpu.mcpu}", f"-iterations={ITERATIONS}"]
    source = "\n".join([f"{loop.label}:", *loop.instructions])
    report = subprocess.run(command, input=source, capture_output=True, text=True, check=False)
    cycles = re.search(r"Total Cycles:\s+(\d+)", report.stdout)
    return int(cycles[1]) / ITERATIONS if cycles and "error" not in report.stderr else 0.0


def spread(values: list[float], digits: int = 0) -> str:
    return f"{statistics.median(values):.{digits}f} ({min(values):.{digits}f} to {max(values):.{digits}f})"


def estimate(loops: list[InnerLoop], cpu: Cpu) -> str:
    if not shutil.which("llvm-mca"):
        return "llvm-mca is not installed"
    cycles = [estimated_cycles(loop, cpu) / len(loop.multiplications) for loop in loops]
    return spread(cycles, 2) if all(cycles) else "no model of the core"


def executed(program: Program, board: str) -> int:
    """The instructions that one example takes, from the log of an emulator that runs them one at a time."""
    compiler, emulator = TOOLS[board]
    with tempfile.TemporaryDirectory() as folder:
        build(program).write_to_file(f"{folder}/kernels.o")
        link = [compiler, "-static", "kernels.o", "-x", "c", "-", "-o", "main"]
        subprocess.run(link, input=MAIN, text=True, cwd=folder, check=True, capture_output=True)
        trace = [emulator, "-singlestep", "-d", "exec,nochain", "./main"]
        logs = (subprocess.run([*trace, *more], cwd=folder, check=True, capture_output=True) for more in ([], ["x"]))
        without, with_one = (log.stderr.count(b"\n") for log in logs)
    return with_one - without


def print_convolutions() -> None:
    print("| Target | Channels and size | Plain sums, thousands | Small tiles | Large tiles |\n|---|---|---|---|---|")
    for board, (channels, size) in itertools.product(TOOLS, ((16, 32), (64, 8))):
        conv = pfp.layers.Conv2d(np.random.default_rng(0).normal(size=(channels, channels, 3, 3)), padding=1)
        net = pfp.Network([conv], (channels, size, size))
        options = (Options(target=BOARDS[board], winograd_points=points) for points in (0, 4, 8))
        plain, small, large = (executed(lower_forward(net, each)[0], board) for each in options)
        cells = f"{plain / 1e3:,.0f} | {small / plain:.0%} | {large / plain:.0%}"
        print(f"| `{board}` | {channels}, {size}×{size} | {cells} |", flush=True)


def print_loops() -> None:
    print("| Target | Model | Loops | Instructions | Vector multiply-adds | Spills | Estimated cycles a multiply-add |")
    print("|---|---|---|---|---|---|---|")
    for board, cpu in BOARDS.items():
        for name in ("lenet5", "mlp", "resnet"):
            program, _ = lower_moments(pfp.load(name), "output", Options(target=cpu))
            kernels = contraction_loops(build(program).inspect_source("asm"))
            loops = [loop for some in kernels.values() for loop in some]
            instructions = spread([len(loop.instructions) for loop in loops])
            products = spread([len(loop.multiplications) for loop in loops])
            counts = f"{len(loops)} | {instructions} | {products} | {sum(len(loop.spills) for loop in loops)}"
            print(f"| `{board}` | `{name}` | {counts} | {estimate(loops, cpu)} |", flush=True)


if __name__ == "__main__":
    print_loops()
    print()
    print_convolutions()
