"""One kernel on its own: a program that calls it, random operands, and the result that it must give."""

import itertools
import math

import numpy as np

from pfplab.compiler.options import Options
from pfplab.compiler.plan.contractions import Contraction
from pfplab.compiler.plan.program import ALIGNMENT, Address, KernelCall, Program, aligned_bytes
from pfplab.compiler.plan.tiling import round_up
from pfplab.compiler.tuning.runner import Runner
from pfplab.results.timing import Timer


class Workload:
    """Loads schedules of a kernel, and checks each against NumPy in float64."""

    def __init__(self, kernel: Contraction, options: Options, runner: Runner) -> None:
        self._kernel, self._options, self._runner = kernel, options, runner
        shapes = [kernel.x_shape, kernel.weight_shape, kernel.bias_shape, *[kernel.out_shape] * len(kernel.terms)]
        dtypes = [np.dtype(options.dtype)] * len(shapes)
        dtypes[1] = np.dtype(np.float16) if kernel.half else dtypes[1]
        sizes = [round_up(math.prod(s) * dtype.itemsize, ALIGNMENT) for s, dtype in zip(shapes, dtypes, strict=True)]
        *self._starts, end = itertools.accumulate(sizes, initial=ALIGNMENT)  # the status comes first
        # All schedules share the memory, because its place in the caches affects their times.
        self._memory = aligned_bytes((end,))
        x, weight, bias, *self._outputs = (
            np.ndarray(shape, dtype, self._memory.data, start)
            for shape, dtype, start in zip(shapes, dtypes, self._starts, strict=True)
        )
        random = np.random.default_rng(0)
        for operand in (x, weight, bias):
            operand[...] = random.uniform(0.5, 1.5, operand.shape) * random.choice([-1, 1], operand.shape)
        self._expected = _expected_outputs(kernel, x, weight, bias)
        # Each of n additions rounds a partial sum of about √n, and those errors add up to about n units.
        additions = max(kernel.terms) * math.prod(kernel.window.kernel) * kernel.depth + 1
        self._tolerance = 16 * additions * np.finfo(options.dtype).eps

    def load(self, trace: str | None) -> Timer | None:
        """A timer for the schedule in `trace`, or for the default. None if its result is wrong."""
        call = KernelCall(self._kernel, tuple(Address("workspace", start, 0) for start in self._starts), "", ())
        tuned = ((self._kernel, trace),) if trace else ()
        for output in self._outputs:
            output[...] = np.nan
        program = Program(self._options, {}, {}, 1, ((call,),), self._memory.size, 0, tuned)
        timer = self._runner.load(program, self._memory)
        return timer if np.allclose(self._outputs, self._expected, rtol=0, atol=self._tolerance) else None


def _expected_outputs(kernel: Contraction, x: np.ndarray, weight: np.ndarray, bias: np.ndarray) -> list[np.ndarray]:
    """The kernel's outputs in float64."""
    weight = np.array(weight if kernel.packed else np.moveaxis(weight, 2, -1), np.float64)
    if kernel.squares:
        weight[:, :, -1] = weight[:, :, 0] ** 2
    if kernel.groups_in_lanes:
        x, product = x.reshape(*x.shape[:-1], -1, kernel.lanes), "nthwcvl,gvtcl->tnhwgvl"
    else:
        product = "nthwgc,gvtcl->tnhwgvl"
    (down, across), (tall, wide) = kernel.window.stride, kernel.window.dilation
    sums = np.zeros((sum(kernel.terms), *kernel.out_shape))
    for r, s in np.ndindex(*kernel.window.kernel):
        seen = x[:, :, r * tall :: down, s * wide :: across][:, :, : kernel.height, : kernel.width]
        sums += np.einsum(product, seen, weight[:, :, :, r, s])
    totals = [part.sum(axis=0) for part in np.split(sums, np.cumsum(kernel.terms)[:-1])]
    return [total * (bias[len(totals) + k] if kernel.half else 1) + bias[k] for k, total in enumerate(totals)]
