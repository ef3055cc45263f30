"""Everything besides the network that decides what code is made."""

from dataclasses import dataclass

from pfplab.compiler.target import Cpu, host

DTYPES = ("float32", "float64", "float16")


@dataclass(frozen=True)
class Options:
    """How to compile.

    Attributes
    ----------
    precision : {"float32", "float64", "float16"}
        "float16" applies to the weights of dense and convolution layers alone.
    target : Cpu, optional
        The default is the machine that compiles, so that a pickled model suits the one that loads it.
    """

    precision: str = "float32"
    target: Cpu | None = None

    @property
    def cpu(self) -> Cpu:
        return self.target or host()

    @property
    def dtype(self) -> str:
        """The type of all arithmetic, inputs and outputs."""
        return "float64" if self.precision == "float64" else "float32"

    @property
    def lanes(self) -> int:
        return self.cpu.lanes(self.dtype)
