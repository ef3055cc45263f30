"""Compiles networks with Apache TVM. docs/compiler.md describes the steps."""

from pfplab.compiler.model import CompiledModel, compile
from pfplab.compiler.sampler import CompiledSampler, compile_sampler

__all__ = ["CompiledModel", "CompiledSampler", "compile", "compile_sampler"]
