"""Compiles networks with Apache TVM. docs/compiler.md describes the steps."""

from pfplab.compiler.model import CompiledModel, compile
from pfplab.compiler.sampler import CompiledSampler, compile_sampler
from pfplab.compiler.te_rule import TeRule

__all__ = ["CompiledModel", "CompiledSampler", "TeRule", "compile", "compile_sampler"]
