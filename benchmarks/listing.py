"""The innermost loops of dense and convolution kernels, read from x86 or ARM assembly."""

import re
from typing import NamedTuple

_INNERMOST = re.compile(r"^(\.LBB\w+):((?:(?!^\.LBB).)*?\s\1)$", re.M | re.S)
_FRAME = {r"movq\t%rsp, %rbp": "%rbp", r"(mov|add)\tx29, sp": r"\bx29\b", r"(mov|add)\tr11, sp": r"\br11\b"}
_MULTIPLICATION = r"^(v?mul[ps]s|vfmadd|fmla|fmul|fmadd|v(fma|mla|mul)\.f32)"
_VECTOR_REGISTER = r"%[xyz]mm\d|\b[qdsv]\d+\b"


class InnerLoop(NamedTuple):
    """A loop's instructions, and a pattern for the registers that point to the stack in it."""

    kernel: str
    label: str
    instructions: list[str]
    stack: str

    def matching(self, pattern: str) -> list[str]:
        return [line for line in self.instructions if re.search(pattern, line)]

    @property
    def multiplications(self) -> list[str]:
        return self.matching(_MULTIPLICATION)

    @property
    def spills(self) -> list[str]:
        """The instructions that move a vector register to or from the stack."""
        return [line for line in self.matching(self.stack) if re.search(_VECTOR_REGISTER, line)]


def contraction_loops(assembly: str, kind: str = "contraction") -> dict[str, list[InnerLoop]]:
    """The innermost loops that multiply, for each kernel of this `kind`."""
    found = {}
    for kernel, body in re.findall(rf"^(pfp_{kind}_\d+)_body:(.*?)^\.Lfunc_end", assembly, re.M | re.S):
        pointers = [r"%rsp|\bsp\b", *(register for setup, register in _FRAME.items() if re.search(setup, body))]
        loops = (_loop(kernel, label, text, pointers) for label, text in _INNERMOST.findall(body))
        found[kernel] = [loop for loop in loops if loop.multiplications]
    return found


def _loop(kernel: str, label: str, text: str, pointers: list[str]) -> InnerLoop:
    instructions = re.findall(r"^\t([a-z].*)", text, re.M)
    # 32-bit ARM puts a stack slot's address in a register before it loads a vector from there.
    addresses = re.findall(rf"^\t(?:add|sub|mov)\t(r\d+|lr), (?:{'|'.join(pointers)})", text, re.M)
    return InnerLoop(kernel, label, instructions, "|".join([*pointers, *(rf"\[{name}\b" for name in addresses)]))
