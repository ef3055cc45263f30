"""Every layer's trait against its forward pass, and the traits of a user's own layers."""

import math
import re
from pathlib import Path

import numpy as np
import pytest
import torch
from numpy.testing import assert_allclose

import pfplab as pfp
from pfplab import layers
from pfplab.backend import Moments, NumpyBackend, Window
from pfplab.backend.transposes import transposed_conv2d
from pfplab.covariance import COVARIANCES
from pfplab.layers import traits
from pfplab.layers.traits.linearisation import Point
from pfplab.network import run_forward
from pfplab.training.backend import TorchBackend
from tests.layers.examples import EXAMPLES
from tests.support import assert_matches_draws, assert_within_tolerance, random_conv, random_dense, random_gaussian

pytestmark = pytest.mark.filterwarnings("error::UserWarning")

OPS, RNG = NumpyBackend(), np.random.default_rng(0)
CARRYING = [mode for mode in COVARIANCES if mode not in ("diagonal", "output")]
STRUCTURES = {name: example.layer.structure(example.shape) for name, example in EXAMPLES.items()}
LINEARISED = [name for name, found in STRUCTURES.items() if found.pushes and not found.routes]


class Difference(layers.Layer):
    """Along the last axis, without a declared structure."""

    def output_shape(self, shape):
        return (*shape[:-1], shape[-1] - 1)

    def forward(self, ops, x):
        return x[..., 1:] - x[..., :-1]

    def moments(self, ops, x):
        return Moments(self.forward(ops, x.mean), None if x.var is None else x.var[..., 1:] + x.var[..., :-1])


class DeclaredDifference(Difference):
    def structure(self, shape):
        return traits.LinearMap(self.forward)


class Halved(layers.Layer):
    def forward(self, ops, x):
        return x / 2

    def moments(self, ops, x):
        return Moments(x.mean / 2, None if x.var is None else x.var / 4)

    def structure(self, shape):
        return traits.Gain(lambda ops, x: 0.5)


def on_vectors(layer):
    """The last weights are certain, since the sweep is exact only where no path meets two random layers."""
    last = random_dense(RNG, *layer.output_shape((4,)), 2, weight="deterministic")
    return pfp.Network([random_dense(RNG, 3, 4), layer, last], (3,))


def on_images(layer):
    kernel = random_conv(RNG, (2, 1, 1, 1), bias="absent")
    return pfp.Network([kernel, layer, layers.GlobalAvgPool2d()], (1, 2, 4))


def pulled(pull, dy, shape):
    """No `pull` promises that the input has no effect."""
    return pull(dy) if pull else np.zeros((*dy.shape[:2], *shape))


@pytest.mark.parametrize("name", LINEARISED)
def test_the_transpose_at_zero_variance_is_pytorchs_gradient(name):
    layer, shape = EXAMPLES[name].layer, EXAMPLES[name].shape
    x, dy = RNG.normal(size=(2, *shape)), RNG.normal(size=(2, 3, *layer.output_shape(shape)))
    found = pulled(STRUCTURES[name].linearised(Point(OPS, layer.moments, [Moments(x, 0 * x)])).pull[0], dy, shape)
    leaf = torch.tensor(x, requires_grad=True)
    out = run_forward(TorchBackend(dtype=torch.float64), [layer], leaf)
    for direction in range(3):
        (expected,) = torch.autograd.grad(out, leaf, torch.tensor(dy[:, direction]), retain_graph=True)
        assert_allclose(found[:, direction], expected, atol=1e-3 if getattr(layer, "_uses_quadrature", 0) else 1e-7)


@pytest.mark.parametrize("name", [name for name, found in STRUCTURES.items() if found.pushes])
def test_the_parts_of_a_linearisation_are_those_of_one_matrix(name):
    layer, shape, structure = EXAMPLES[name].layer, EXAMPLES[name].shape, STRUCTURES[name]
    shapes = [pfp.Network(route, shape).output_shape for route in structure.routes] or [shape]
    inputs = [OPS.read(random_gaussian(RNG, (1, *each))) for each in shapes]
    linear = structure.linearised(Point(OPS, structure.merge or layer.moments, inputs))
    outputs = layer.output_shape(shape)
    each_output = np.eye(math.prod(outputs)).reshape(1, -1, *outputs)
    rows = [pulled(pull, each_output, own)[0] for pull, own in zip(linear.pull, shapes, strict=True)]

    def times(matrices, vectors):
        return sum(np.tensordot(m, v[0], v[0].ndim) for m, v in zip(matrices, vectors, strict=True))

    deviations, variances = ([x.mean for x in inputs], [x.var for x in inputs])
    assert_allclose(linear.push(*(each[None] for each in deviations)).ravel(), times(rows, deviations), atol=1e-12)
    own, both = linear.independent(*[None] * len(inputs)), linear.independent(*variances)
    passed = both if own is None else both - own
    assert_allclose(passed.ravel(), times([row * row for row in rows], variances), atol=1e-9)


@pytest.mark.parametrize("seed", range(40))
def test_the_transposed_convolution_keeps_inner_products(seed):
    rng = np.random.default_rng(seed)
    kernel, stride, dilation, rows, columns = (tuple(rng.integers(low, 4, 2).tolist()) for low in (1, 1, 1, 0, 0))
    window, groups = Window(kernel, stride, dilation, (rows, columns)), int(rng.integers(1, 3))
    x, weight = rng.normal(size=(2, 2 * groups, *rng.integers(7, 11, 2))), rng.normal(size=(3 * groups, 2, *kernel))
    y = OPS.conv2d(x, weight, window, groups)
    dy = rng.normal(size=y.shape)
    assert_allclose(np.sum(transposed_conv2d(OPS, dy, weight, window, groups, x.shape[2:]) * x), np.sum(dy * y))


@pytest.mark.parametrize("covariance", CARRYING)
@pytest.mark.parametrize("layer", [DeclaredDifference(), Halved()], ids=repr)
def test_a_layer_that_declares_its_structure_passes_covariance_on(layer, covariance):
    net, x = on_vectors(layer), random_gaussian(RNG, (2, 3))
    out = pfp.propagate(net, x, covariance)
    assert_matches_draws(out, pfp.sample(net, x, n=40_000))
    assert_within_tolerance(pfp.compile(net, covariance)(x), out)


@pytest.mark.parametrize("layer", [DeclaredDifference(), Halved()], ids=repr)
def test_it_passes_shared_noise_on(layer):
    net, x = on_images(layer), RNG.normal(size=(2, 1, 2, 4))
    assert_matches_draws(pfp.propagate(net, x, "shared"), pfp.sample(net, x, n=40_000))


@pytest.mark.parametrize("covariance", CARRYING)
def test_a_layer_that_declares_none_is_reported_where_that_loses_covariance(covariance):
    net, x = on_vectors(Difference()), random_gaussian(RNG, (2, 3))
    with pytest.warns(UserWarning, match="Difference declares no structure.*pfp.layers.traits"):
        pfp.propagate(net, x, covariance)
    certain_there = pfp.Network([Difference(), random_dense(RNG, 2, 2)], (3,))
    assert_matches_draws(pfp.propagate(certain_there, x.mean, covariance), pfp.sample(certain_there, x.mean, n=9000))


class NoisyMatrix(layers.Layer):
    weight: object
    noise = pfp.Gaussian(np.zeros(3), 0.3)
    parameter_names = ("weight",)

    def output_shape(self, shape):
        return (3,)

    def forward(self, ops, x):
        out = ops.dense(x, ops.draw(self.weight))
        return out + ops.align(ops.draw(self.noise), out)

    def moments(self, ops, x):
        out = layers.Dense(self.weight).moments(ops, x)
        return Moments(out.mean, out.var + 0.3)

    def structure(self, shape):
        return traits.Matrix(self.weight)


@pytest.mark.parametrize("covariance", CARRYING)
def test_a_matrix_keeps_the_noise_that_its_rule_adds(covariance):
    first, last = (random_dense(RNG, *sizes, weight="deterministic") for sizes in ((3, 4), (3, 2)))
    net, x = pfp.Network([first, NoisyMatrix(random_gaussian(RNG, (3, 4))), last], (3,)), random_gaussian(RNG, (2, 3))
    assert_matches_draws(pfp.propagate(net, x, covariance), pfp.sample(net, x, n=40_000))


class ShiftedPool(layers.Layer):
    def output_shape(self, shape):
        return (shape[0], 1, 1)

    def forward(self, ops, x):
        return layers.GlobalAvgPool2d().forward(ops, x) + 5

    def moments(self, ops, x):
        out = layers.GlobalAvgPool2d().moments(ops, x)
        return Moments(out.mean + 5, out.var)

    def structure(self, shape):
        return traits.LinearMap(layers.GlobalAvgPool2d().forward, pools=True)


def test_the_offset_of_a_pooling_is_no_part_of_the_shared_noise():
    net, x = on_images(ShiftedPool()), RNG.normal(size=(2, 1, 2, 4))
    assert_matches_draws(pfp.propagate(net, x, "shared"), pfp.sample(net, x, n=20_000))


class Shifted(layers.Elementwise):
    shift: object
    parameter_names = ("shift",)

    def forward(self, ops, x):
        return x + ops.align(ops.draw(self.shift), x)

    def moment_rule(self, ops, mean, var):
        shift = ops.read(self.shift)
        return mean + ops.align(shift.mean, mean), var + ops.align(shift.var, mean)


class DeclaredShift(Shifted):
    def structure(self, shape):
        def shared(ops, x):
            return [0 * x.mean + ops.align(ops.constant(self.shift.std), x.mean)]

        return traits.Gain(lambda ops, x: 1.0, shared=shared)


@pytest.mark.parametrize("covariance", ["shared", "sweep"])
def test_a_parameter_that_positions_share_is_declared_or_reported(covariance):
    shift, x = random_gaussian(RNG, (2,)), RNG.normal(size=(2, 1, 2, 4))
    with pytest.warns(UserWarning, match="share its random shift"):
        pfp.propagate(on_images(Shifted(shift)), x, covariance)
    net = on_images(DeclaredShift(shift))
    assert_matches_draws(pfp.propagate(net, x, covariance), pfp.sample(net, x, n=20_000))


def test_the_modes_name_no_class_of_layer_and_no_trait():
    traits_too = {*traits.__all__, "Curve", "Weights"} - {"Linearisation", "Point", "Structure"}
    names = "|".join({*layers.__all__, "Container", "Reshaping", "Linear", *traits_too} - {"Layer"})
    for source in Path(pfp.covariance.__file__).parent.glob("*.py"):
        assert not re.findall(rf"import .*\b({names})\b", source.read_text("utf-8")), source.name
