"""From a network to a program."""

import itertools
from collections.abc import Callable
from dataclasses import replace
from typing import Any

import numpy as np

from pfplab.backend import Moments, NumpyBackend
from pfplab.checks import Shape
from pfplab.chunks import chunks_within
from pfplab.compiler.options import Options
from pfplab.compiler.plan.draw_loop import Lowered, chain, split_at_noise
from pfplab.compiler.plan.program import Placed, Program, aligned_bytes, as_bytes, assemble, place
from pfplab.compiler.trace.graph import Node
from pfplab.compiler.trace.raw_moments import with_raw_moments
from pfplab.compiler.trace.sampling import SamplingTracer
from pfplab.compiler.trace.tracer import Tracer
from pfplab.covariance import mode_for
from pfplab.covariance.adapted import Adapted
from pfplab.errors import warn_user
from pfplab.layers import Elementwise, Layer, Normalize
from pfplab.layers.subclassing import is_built_in
from pfplab.network import Network, inputs_by_path, run_forward
from pfplab.network.indices import indices_of, is_whole_shift
from pfplab.sampling.noise import Noise
from pfplab.strategies.compact import entries_of_a_draw
from pfplab.strategies.fixed import FixedDraws, drawn

# Beyond this many standard deviations from zero, float32 resolves an input to less than 1e-3 of one.
_LARGEST_OFFSET = 1e4

# Draws are laid out in blocks of about this many numbers, which bounds the memory that it takes.
_BLOCK_ENTRIES = 1 << 21

#: The output that holds the draws of each example.
EACH_DRAW = "each_draw"

#: Makes a program's outputs from the moments or the draws of a network's output.
Finish = Callable[[Tracer, Any], dict[str, Node]]


def lower_moments(
    net: Network,
    covariance: str,
    options: Options,
    *,
    uncertain: bool = False,
    correlated: bool = False,
    finish: Finish | None = None,
) -> Lowered:
    """The probabilistic pass and its weights.

    An `uncertain` input has variances as a second port, and a `correlated` one its covariance as a third.
    `finish` makes other outputs of the moments, such as the fields of a `Prediction`.
    """
    mode = mode_for(covariance, net, uncertain, correlated)
    mode.working_size(net)  # refuses a network that is too large for the mode
    if covariance == "full":  # its convolutions of covariance matrices give variances
        options = replace(options, winograd_points=0)
    elif isinstance(mode, Adapted) and mode.fit.large_tiles:
        options = replace(options, winograd_points=8)
    else:
        options = _keeping_zeros(net, options)
    net = with_raw_moments(net) if options.schedule.moments == "raw" else net
    ops = _labelled(Tracer(options.dtype), net)
    inputs = _inputs(ops, net, uncertain, correlated)
    out = mode.run(ops, net.layers, Moments(*inputs))
    var, cov = ops.constant(np.zeros(out.mean.shape)) if out.var is None else out.var, None
    if mode.has_covariance(net):
        cov = ops.constant(np.zeros((*out.mean.shape, out.mean.shape[1]))) if out.cov is None else out.cov
    return _assembled(ops, inputs, (finish or named_moments)(ops, Moments(out.mean, var, cov)), options)


def lower_draws(draws: FixedDraws, options: Options, **ports: Any) -> Lowered:
    """Fixed draws and their weights. The `ports` are as for `lower_moments`.

    The output is `EACH_DRAW`, of shape (n, ...) for each example, unless `finish` makes others of them.
    """
    program, weights_of = lower_draws_for_any_noise(draws, options, **ports)
    return program, weights_of(draws.noise)


def lower_draws_for_any_noise(
    draws: FixedDraws,
    options: Options,
    *,
    uncertain: bool = False,
    correlated: bool = False,
    finish: Finish | None = None,
) -> tuple[Program, Callable[[Noise], np.ndarray]]:
    """The program of `lower_draws`, and the function that gives its weights for the noise of any seed."""
    options = _keeping_zeros(draws.net, options)
    # Two draws are traced, since that is what tells noise from other constants.
    ops = SamplingTracer(options.dtype, draws.noise, range(2))
    inputs = _inputs(_labelled(ops, draws.net), draws.net, uncertain, correlated)
    x = draws.entering(ops, Moments(*inputs))
    start = x.mean if x.var is None else drawn(ops, x, ops.values_of(draws.normal))
    before, each = split_at_noise(inputs, run_forward(ops, draws.sampled.layers, start), options)
    redraw = ops.redrawing(each.drawn)
    ops.release()
    last = Tracer(options.dtype)
    last.label = "draws"
    values = last.input("draws", (draws.n, *draws.net.output_shape))
    after = _assembled(last, [values], finish(last, values) if finish else {EACH_DRAW: values}, options)
    program, shared = chain(before, each, after, draws.n)

    def weights_of(noise: Noise) -> np.ndarray:
        weights = aligned_bytes((1, program.weight_bytes))
        weights[:, : shared.size] = shared
        rows = weights[0, shared.size :].reshape(draws.n, -1)
        for block in chunks_within(draws.n, entries_of_a_draw(draws.sampled), _BLOCK_ENTRIES):
            rows[block] = as_bytes(redraw(noise, range(draws.n)[block]), options.dtype)
        return weights

    return program, weights_of


def as_last_step(predict: Finish) -> Finish:
    """A `finish` for a head's method, whose kernels do not count as the last layer's."""

    def finish(ops: Tracer, outputs: Any) -> dict[str, Node]:
        ops.enter("predict")
        return predict(ops, outputs)

    return finish


def named_moments(ops: Tracer, x: Moments) -> dict[str, Node]:
    """The fields of a `Gaussian`."""
    return {name: part for name, part in vars(x).items() if part is not None}


def lower_forward(net: Network, options: Options) -> Lowered:
    """The ordinary pass with the mean weights."""
    ops = Tracer(options.dtype)
    program, constants, _ = _placed_forward(ops, net, _keeping_zeros(net, options))
    ops.release()
    return program, as_bytes(constants, options.dtype)


def lower_sampler(net: Network, options: Options) -> tuple[Program, Callable[[Noise, range], np.ndarray]]:
    """The ordinary pass, and the function that gives a row of its weights for each of some draws."""
    ops = SamplingTracer(options.dtype, Noise(0), range(1))
    # Each draw's kernels would have to be transformed, and would take twice the memory.
    program, constants, _ = _placed_forward(ops, net, replace(options, winograd_points=0))
    redraw = ops.redrawing(constants)
    ops.release()
    return program, lambda noise, draws: as_bytes(redraw(noise, draws), options.dtype)


def _placed_forward(ops: Tracer, net: Network, options: Options) -> Placed:
    x = _labelled(ops, net).input("x", net.input_shape)
    # Sharing a loop depends on the weights' values, and all draws must fit one program.
    options = replace(options, schedule=replace(options.schedule, loops="two"))
    return place([x], {"out": run_forward(ops, net.layers, x)}, options)


def _keeping_zeros(net: Network, options: Options) -> Options:
    """Winograd's algorithm may round a sum that is exactly zero, and a step such as `Sign` would make ±1 of that."""
    has_step = any(itertools.starmap(_may_step_at_zero, inputs_by_path(net).values()))
    return replace(options, winograd_points=0) if has_step else options


def _may_step_at_zero(layer: Layer, shape: Shape) -> bool:
    """An activation is tried. Of other layers, only a user's may."""
    if not isinstance(layer, Elementwise):
        return not is_built_in(type(layer))
    with np.errstate(all="ignore"):
        values = layer.forward(NumpyBackend(), np.multiply.outer([0, -1e-12, 1e-12], np.ones(shape)))
    return not np.allclose(values, values[0])


def _inputs(ops: Tracer, net: Network, uncertain: bool, correlated: bool) -> list[Node]:
    inputs = [ops.input(name, net.input_shape) for name in (("x", "x_var") if uncertain else ("x",))]
    return [*inputs, ops.input("x_cov", net.input_shape * 2)] if correlated else inputs


def _assembled(ops: Tracer, inputs: list[Node], outputs: dict[str, Node], options: Options) -> Lowered:
    lowered = assemble(inputs, outputs, options)
    ops.release()
    return lowered


def _labelled(ops: Tracer, net: Network) -> Tracer:
    """`ops` with a label for each layer. Warns of a `Normalize` that float32 is too coarse for."""
    for path, layer in net.walk():
        label = f"{'.'.join(map(str, path))} {type(layer).__name__}"
        ops.labels.setdefault(id(layer), []).append(label)
        coarse = isinstance(layer, Normalize) and (np.abs(layer.mean) > _LARGEST_OFFSET * layer.std).any()
        if coarse and ops.dtype == "float32" and not (indices_of(net) and is_whole_shift(layer)):
            warn_user(
                f"Layer {label} has a mean so far above its std that float32 blurs the input. "
                "Subtract the mean from the data beforehand, or compile in float64."
            )
    return ops
