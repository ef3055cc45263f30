"""The processors that a network can be exported for: boards by name, and any LLVM target of TVM's."""

import json
import re
from collections.abc import Mapping
from dataclasses import replace
from typing import Any

from pfplab.compiler.target import AVX2, AVX512, NEON, SSE, Cpu, host
from pfplab.errors import PfpError

_AARCH64 = replace(NEON, mtriple="aarch64-linux-gnu")
# It has 16 vector registers, and LLVM loads several inputs ahead, each into a whole one.
_ARM32 = Cpu(16, 14, "generic", "armv8a-linux-gnueabihf", ("+neon",), (("mfloat-abi", "hard"),), positions=8)

BOARDS = {
    "pi3": replace(_ARM32, mcpu="cortex-a53"),
    "pi4": replace(_AARCH64, mcpu="cortex-a72"),
    "pi5": replace(_AARCH64, mcpu="cortex-a76"),
}
# TVM crashes on a platform that its LLVM lacks.
_PLATFORM = re.compile(r"(x86_64|i[3-6]86|aarch64|arm64|arm(v[6-8][al]?)?|riscv(32|64))(-[\w.]+)+")
_EXAMPLE = '{"kind": "llvm", "mtriple": "aarch64-linux-gnu", "mcpu": "cortex-a55"}'


def cpu_for(target: object) -> Cpu:
    """The processor that `target` names.

    Parameters
    ----------
    target : str, dict or tvm.target.Target
        "host", "pi3", "pi4", "pi5", or an LLVM target of TVM's, which may be a dict or JSON text.
        Of that, the platform, core, features and calling convention are used.
    """
    if isinstance(target, Cpu):
        return target
    if isinstance(target, str) and target in ("host", *BOARDS):
        return BOARDS.get(target) or host()
    return _custom(_config(target))


def _config(target: object) -> dict[str, Any]:
    if isinstance(target, str) and target.lstrip().startswith("{"):
        try:
            target = json.loads(target)
        except ValueError as error:
            raise PfpError(f"The target is not valid JSON: {error}. Write it like {_EXAMPLE}.") from None
    elif type(target).__module__.startswith("tvm.") and hasattr(target, "export"):
        target = dict(target.export())
    if not isinstance(target, Mapping):
        raise PfpError(f"Unknown target {target!r}. Use host, {', '.join(BOARDS)}, or a TVM target like {_EXAMPLE}.")
    if target.get("kind") != "llvm":
        raise PfpError(
            f"The target's kind is {target.get('kind')!r}, but only CPUs are served. Use one like {_EXAMPLE}."
        )
    if target.get("mtriple") and not _PLATFORM.fullmatch(str(target["mtriple"])):
        raise PfpError(
            f"The mtriple {target['mtriple']!r} is no x86, ARM or RISC-V platform. Write it like {_EXAMPLE}."
        )
    return dict(target)


def _custom(config: dict[str, Any]) -> Cpu:
    import tvm
    from tvm.target import codegen

    try:
        # TVM replaces a core that it does not know by a generic one, so that is checked apart.
        platform = tvm.target.Target({name: value for name, value in config.items() if name != "mcpu"})
        cores = [str(core) for core in codegen.llvm_get_cpu_archlist(platform)]
    except (RuntimeError, TypeError, ValueError) as error:
        raise PfpError(f"TVM refuses the target: {str(error).strip()[:300]} Write it like {_EXAMPLE}.") from None
    mcpu, mtriple = str(config.get("mcpu") or "generic"), str(config.get("mtriple") or "")
    triple = mtriple or str(codegen.llvm_get_system_triple())
    if mcpu not in ("generic", *cores):
        raise PfpError(f"LLVM knows no CPU {mcpu!r} for {triple}. Check mtriple, or use one of: {', '.join(cores)}.")
    abi = {name: str(config[name]) for name in ("mfloat-abi", "mabi") if config.get(name)}
    if triple.endswith("hf"):
        abi.setdefault("mfloat-abi", "hard")
    cpu = Cpu(16, 16, mcpu, mtriple, tuple(map(str, config.get("mattr") or ())), tuple(abi.items()))
    described = tvm.target.Target(cpu.tvm_config())
    like = _family(
        triple, {name for name in ("avx512f", "avx2", "fma") if codegen.target_has_features(name, described)}
    )
    return (
        replace(cpu, vector_bytes=like.vector_bytes, registers=like.registers, positions=like.positions)
        if like
        else cpu
    )


def _family(triple: str, features: set[str]) -> Cpu | None:
    """A known processor with the same vector registers."""
    if triple.startswith(("aarch64", "arm64")):
        return _AARCH64
    if triple.startswith("arm"):
        return _ARM32
    if not triple.startswith("x86_64"):
        return None
    return AVX512 if "avx512f" in features else AVX2 if {"avx2", "fma"} <= features else SSE
