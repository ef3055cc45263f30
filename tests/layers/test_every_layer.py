"""What every layer must pass. The layers are listed in examples.py."""

import copy
import dataclasses
import inspect
import math

import numpy as np
import pytest
import torch
from numpy.testing import assert_allclose

import pfplab as pfp
from pfplab import layers
from pfplab.analysis.speed.runtimes import onnx_session, openvino_session
from pfplab.backend import Moments
from pfplab.covariance import COVARIANCES, mode_for
from pfplab.distributions import Distribution
from pfplab.network import run_forward
from pfplab.propagation import run_moments
from pfplab.training.backend import TorchBackend
from tests.layers.examples import EXAMPLES
from tests.support import (
    assert_matches_draws,
    assert_near,
    assert_within_tolerance,
    random_conv,
    random_dense,
    random_gaussian,
    run_compiled,
)

pytestmark = pytest.mark.filterwarnings("ignore:Using padding='same'")


@pytest.fixture(params=EXAMPLES)
def example(request):
    return EXAMPLES[request.param]


@pytest.fixture
def net(example):
    return pfp.Network([example.layer], example.shape)


@pytest.fixture
def x(example):
    return example.valid(random_gaussian(np.random.default_rng(0), (2, *example.shape), scale=0.7))


def test_every_public_layer_has_an_example():
    public = (getattr(layers, name) for name in layers.__all__)
    concrete = {kind for kind in public if inspect.isclass(kind) and not inspect.isabstract(kind)}
    assert concrete == {type(example.layer) for example in EXAMPLES.values()}


def test_forward_pass_is_pytorchs(example, net, x):
    expected = example.run_twin(x.mean)
    assert net.output_shape == expected.shape[1:]
    for draw in pfp.sample(net.rescale(0), x.mean, n=2):
        assert_allclose(draw, expected, atol=1e-12)


@pytest.mark.parametrize("session", [onnx_session, pytest.param(openvino_session, marks=pytest.mark.long)])
def test_onnx_twin_is_the_forward_pass(example, net, x, session):
    assert_allclose(session(net)(x.mean), example.run_twin(x.mean), atol=1e-5)


def test_layer_survives_a_file(net, x, tmp_path):
    pfp.save(net, tmp_path / "net")
    loaded = pfp.load(tmp_path / "net")
    assert repr(loaded) == repr(net)
    before, after = pfp.propagate(net, x), pfp.propagate(loaded, x)
    assert np.array_equal([before.mean, before.var], [after.mean, after.var])


def test_zero_variance_gives_the_ordinary_layer(example, net, x):
    for certain in (x.mean, pfp.Gaussian(x.mean, 0)):
        out = pfp.propagate(net.rescale(0), certain)
        assert_allclose(out.mean, example.run_twin(x.mean), atol=1e-12)
        assert not out.var.any()


def test_rule_matches_sampling_in_every_mode(example, net, x):
    draws = pfp.sample(net, x, n=10_000)
    for covariance in COVARIANCES:
        out = pfp.propagate(net, x, covariance)
        if example.error is None:
            assert_matches_draws(out, draws)
        else:
            std = draws.std(axis=0)
            assert_near(out.mean, draws.mean(axis=0), example.error * std, f"{covariance} mean")
            assert_near(out.std, std, example.error * std, f"{covariance} standard deviation")


def test_examples_do_not_affect_each_other(net, x):
    together, single = pfp.propagate(net, x)[1:], pfp.propagate(net, x[1:])
    assert_allclose([single.mean, single.var], [together.mean, together.var], atol=1e-12)


def test_empty_batch(net, x):
    assert pfp.propagate(net, x[:0]).shape == (0, *net.output_shape)


def test_compiled_rule_matches_the_reference(example, net, x):
    for given in (x, pfp.Gaussian(x.mean, 0), example.valid(pfp.Gaussian(1000 * x.mean, 1e-4 * x.var))):
        assert_within_tolerance(run_compiled(net, given), pfp.propagate(net, given), given.var.max())


def correlated(example):
    """The layer between one that makes its inputs share noise, and one that mixes its outputs."""
    rng, shape = np.random.default_rng(0), example.shape
    size, outputs = math.prod(shape), math.prod(example.layer.output_shape(shape))
    if isinstance(example.layer, layers.Embedding):  # indices have no noise
        first = []
    elif len(shape) == 1:
        first = [random_dense(rng, size, size)]
    else:
        first = [layers.Reshape((1, 1, size)), random_conv(rng, (1, 1, 1, 1)), layers.Reshape(shape)]
    return pfp.Network([*first, example.layer, layers.Flatten(), random_dense(rng, outputs, 3)], shape)


@pytest.mark.parametrize("covariance", COVARIANCES)
def test_every_mode_gives_a_valid_gaussian_for_each_example_alone(example, x, covariance):
    net = correlated(example)
    out, single = pfp.propagate(net, x, covariance), pfp.propagate(net, x[1:], covariance)
    pfp.Gaussian(out.mean, out.var, out.cov)  # refuses what is no covariance
    assert (out.cov is not None) == mode_for(covariance, net).has_covariance(net)
    for name in ("mean", "var") if out.cov is None else ("mean", "var", "cov"):
        assert_allclose(getattr(single, name), getattr(out[1:], name), atol=1e-12)
    assert pfp.propagate(net, x[:0], covariance).shape == (0, 3)


@pytest.mark.parametrize("covariance", COVARIANCES)
def test_every_mode_is_the_ordinary_network_at_zero_variance(example, x, covariance):
    net = correlated(example).rescale(0)
    out = pfp.propagate(net, pfp.Gaussian(x.mean, 0), covariance)
    assert_allclose(out.mean, pfp.sample(net, x.mean, n=1)[0], atol=1e-12)
    assert not out.var.any()
    assert out.cov is None or not out.cov.any()


# "output" runs the diagonal pass through the example too.
COMPILED = [pytest.param(mode, marks=[pytest.mark.long] * (mode == "diagonal")) for mode in COVARIANCES]


@pytest.mark.parametrize("covariance", COMPILED)
def test_every_mode_compiles_to_the_reference(example, x, covariance):
    net = correlated(example)
    assert_within_tolerance(run_compiled(net, x.mean, covariance), pfp.propagate(net, x.mean, covariance))


def parameters_within(layer):
    inner = (p for branch in layer.branches().values() for child in branch for p in parameters_within(child))
    return [*layer.parameters().values(), *inner]


def differentiable(layer, x):
    """The rule and the forward pass as functions of the input's and every parameter's moments, and those tensors."""
    plain = TorchBackend(dtype=torch.float64)
    parts = {id(value): plain.read(value) for value in [x, *parameters_within(layer)]}
    leaves = [t.requires_grad_() for part in parts.values() for t in (part.mean, part.var) if t is not None]
    if isinstance(layer, layers.Embedding):  # indices have no gradient
        leaves[:2] = (t.detach() for t in leaves[:2])

    def backend(tensors):
        rest = iter(tensors)
        given = {key: Moments(next(rest), None if part.var is None else next(rest)) for key, part in parts.items()}
        return TorchBackend(lambda value: given.get(id(value)), dtype=torch.float64)

    def rule(*tensors):
        ops = backend(tensors)
        out = run_moments(ops, [layer], ops.read(x))
        return out.mean, out.var

    def forward(*tensors):
        return run_forward(backend(tensors), [layer], tensors[0])

    return rule, forward, leaves


def gradcheck(function, leaves):
    return torch.autograd.gradcheck(function, leaves, atol=1e-7, rtol=1e-4, fast_mode=True)


def test_pytorch_computes_the_reference(example, net, x):
    rule, forward, leaves = differentiable(example.layer, x)
    expected = pfp.propagate(net, x, "diagonal")
    assert_allclose(torch.stack(rule(*leaves)).detach(), [expected.mean, expected.var], rtol=1e-9, atol=1e-12)
    assert_allclose(forward(*leaves).detach(), example.run_twin(x.mean), atol=1e-12)


def test_gradients_match_finite_differences(example, x):
    rule, forward, leaves = differentiable(example.layer, x)
    assert gradcheck(rule, leaves)
    assert gradcheck(forward, leaves)


@pytest.mark.parametrize("level", [0.0, 0.5])
def test_gradients_where_all_means_tie(example, x, level):
    rule, _, leaves = differentiable(example.layer, example.valid(pfp.Gaussian(np.full(x.shape, level), x.var)))
    assert gradcheck(rule, leaves) if example.smooth_at_ties else has_finite_gradients(rule, leaves)


@pytest.mark.parametrize("scale", [0, 1], ids=["tied", "apart"])
def test_gradients_are_finite_at_zero_variance(net, x, scale):
    rule, _, leaves = differentiable(net.rescale(0).layers[0], pfp.Gaussian(scale * x.mean, 0))
    assert has_finite_gradients(rule, leaves)


def has_finite_gradients(rule, leaves):
    free = [leaf for leaf in leaves if leaf.requires_grad]
    gradients = torch.autograd.grad(sum(out.sum() for out in rule(*leaves)), free, materialize_grads=True)
    return all(gradient.isfinite().all() for gradient in gradients)


def test_layer_is_immutable(example):
    with pytest.raises(dataclasses.FrozenInstanceError):
        example.layer.anything = 1
    values = [v for layer in (example.layer, copy.deepcopy(example.layer)) for v in vars(layer).values()]
    arrays = [a for value in values for a in (vars(value).values() if isinstance(value, Distribution) else [value])]
    assert not any(array.flags.writeable for array in arrays if isinstance(array, np.ndarray))


def test_layer_is_rebuilt_from_its_fields(example, net, x):
    rebuilt = net.replace(0, dataclasses.replace(example.layer))
    assert repr(rebuilt) == repr(net)
    assert np.array_equal(pfp.propagate(rebuilt, x).var, pfp.propagate(net, x).var)
