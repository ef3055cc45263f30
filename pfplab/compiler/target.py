"""The processor that code is made for."""

import functools
import platform
import re
from dataclasses import dataclass

import numpy as np


@dataclass(frozen=True)
class Cpu:
    """All that the schedule rules know about a processor.

    Attributes
    ----------
    vector_bytes, registers : int
        The width of a vector register, and how many a tile and its operands may take.
    mcpu, mtriple, mattr
        LLVM's names for the core, the platform (empty for this machine's) and extra features.
    abi : tuple of pairs
        The target's options that fix its calling convention, such as ``mfloat-abi``.
    positions : int
        The most positions in a tile. Where each one's input fills a register, a tall tile spills.
    """

    vector_bytes: int
    registers: int
    mcpu: str
    mtriple: str = ""
    mattr: tuple[str, ...] = ()
    abi: tuple[tuple[str, str], ...] = ()
    positions: int = 32

    @property
    def c_long(self) -> str:
        """The type of C's ``long``."""
        return "int32" if re.match(r"arm(?!64)|i\d86|riscv32", self.mtriple or platform.machine()) else "int64"

    def lanes(self, dtype: str) -> int:
        """The numbers in one vector register."""
        return self.vector_bytes // np.dtype(dtype).itemsize

    def tvm_config(self) -> dict[str, object]:
        """The argument for ``tvm.target.Target``."""
        config = {"kind": "llvm", "mcpu": self.mcpu, "mtriple": self.mtriple, "mattr": list(self.mattr)}
        return {name: value for name, value in (*config.items(), *self.abi) if value}


SSE = Cpu(16, 15, "x86-64")  # without a fused multiply-add, each product takes a register
AVX2 = Cpu(32, 16, "x86-64-v3")
AVX512 = Cpu(64, 32, "x86-64-v4")
NEON = Cpu(16, 30, "generic", mattr=("+neon",))  # LLVM loads inputs in pairs, ahead of their use


@functools.cache
def host() -> Cpu:
    """This machine's processor.

    It is described by the features that NumPy finds enabled, not by its model name: that needs no
    import of TVM, and holds in a virtual machine that hides some of the model's features.
    """
    machine = platform.machine().lower()
    if machine in ("aarch64", "arm64"):
        return NEON
    if machine not in ("x86_64", "amd64"):
        return Cpu(16, 16, "generic")
    simd = np.show_config(mode="dicts")["SIMD Extensions"]
    features = {*simd.get("baseline", ()), *simd.get("found", ())}
    if features & {"X86_V4", "AVX512_SKX"}:
        return AVX512
    return AVX2 if "X86_V3" in features or {"AVX2", "FMA3"} <= features else SSE
