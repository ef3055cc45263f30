"""The sweep against exact answers: networks that are linear in their noise."""

import numpy as np
import pytest
import torch
from numpy.testing import assert_allclose

import pfplab as pfp
from pfplab import layers
from pfplab.backend import Moments, NumpyBackend
from pfplab.covariance.sweep import Sweep
from pfplab.network import run_forward
from pfplab.propagation import run_moments
from pfplab.training.backend import TorchBackend
from tests.support import (
    assert_matches_draws,
    assert_within_tolerance,
    filled,
    on_both_paths,
    random_conv,
    random_dense,
    random_gaussian,
    small_cnn,
)

pytestmark = pytest.mark.filterwarnings("error::UserWarning")

RNG, SHAPE = np.random.default_rng(0), (4, 7, 6)
X = random_gaussian(RNG, (2, *SHAPE))
FIXED = {"weight": "deterministic", "bias": "deterministic"}
NORM = layers.BatchNorm(random_gaussian(RNG, (4,)), random_gaussian(RNG, (4,)), np.arange(4), np.arange(1, 5))


def fixed_conv(shape=(4, 4, 3, 3), **geometry):
    return random_conv(RNG, shape, **FIXED, **{"padding": 1} | geometry)


def ended(*chain):
    """With a deterministic layer that mixes all entries into three outputs."""
    size = pfp.Network([*chain, layers.Flatten()], SHAPE).output_shape[0]
    return [*chain, layers.Flatten(), random_dense(RNG, size, 3, **FIXED)]


#: No path from the input to the output meets two random layers, so the output is exactly Gaussian.
LINEAR = {
    "kernel, then skips": ended(
        random_conv(RNG, (4, 4, 3, 3), padding=1), layers.Residual([fixed_conv(), layers.Residual([fixed_conv()])])
    ),
    "strides and groups": ended(
        random_conv(RNG, (6, 2, 3, 2), stride=(2, 1), padding=(1, 2), dilation=(1, 2), groups=2),
        fixed_conv((6, 2, 2, 3), stride=(2, 3), groups=3),
    ),
    "depthwise": ended(random_conv(RNG, (8, 1, 3, 3), groups=4, stride=2), layers.AvgPool2d(2, 1, 1)),
    "kernels side by side": ended(
        layers.Residual(
            [random_conv(RNG, (5, 4, 3, 3), stride=2, padding=1)], [random_conv(RNG, (5, 4, 1, 1), stride=2)]
        ),
        layers.Concat([[], [layers.Normalize(0, 2)]]),
        layers.GlobalAvgPool2d(),
    ),
    "a transposed kernel, then upsampling": ended(
        layers.ConvTranspose2d(
            random_gaussian(RNG, (4, 3, 2, 3)), random_gaussian(RNG, (6,)), (2, 1), (0, 1), (1, 2), 2, dilation=(1, 3)
        ),
        layers.Upsample((5, 13), mode="bilinear", align_corners=True),
    ),
    "batch norm": ended(fixed_conv(), NORM, layers.AvgPool2d(2)),
    "a matrix over positions": ended(random_dense(RNG, 6, 5), layers.Add([[], [layers.Reduce("mean", 2, True)]])),
    "one position": ended(random_conv(RNG, (3, 4, 7, 6))),
    "an image as the output": [random_conv(RNG, (2, 4, 3, 3)), layers.AvgPool2d(2), layers.Residual([])],
}


def exact_covariance(net, x):
    """J·diag(v)·Jᵀ over the Gaussian parameters and any input variance, with J from PyTorch's autograd."""
    random = [p for _, layer in net.walk() for p in layer.parameters().values() if isinstance(p, pfp.Gaussian)]
    x = x if isinstance(x, pfp.Gaussian) else pfp.Gaussian(x, 0)

    def outputs(given, *values):
        means = {id(parameter): Moments(value) for parameter, value in zip(random, values, strict=True)}
        return run_forward(TorchBackend(lambda p: means.get(id(p)), dtype=torch.float64), net.layers, given).flatten()

    leaves = tuple(torch.tensor(each.mean, dtype=torch.float64) for each in (x, *random))
    slopes = (j.flatten(1).numpy() for j in torch.autograd.functional.jacobian(outputs, leaves))
    return sum(j * each.var.ravel() @ j.T for j, each in zip(slopes, (x, *random), strict=True))


def assert_exact(net, x):
    out, expected = pfp.propagate(net, x, "sweep"), exact_covariance(net, x[1:])
    assert_allclose(out.var[1].ravel(), np.diag(expected), rtol=1e-6)
    assert out.cov is None or np.allclose(out.cov[1], expected, rtol=1e-6, atol=1e-9)
    return out


@pytest.mark.parametrize("chain", LINEAR.values(), ids=LINEAR)
def test_shared_weights_in_linear_networks_are_exact(chain):
    net = pfp.Network(chain, SHAPE)
    assert_within_tolerance(pfp.compile(net, "sweep")(X.mean), assert_exact(net, X.mean))


@pytest.mark.parametrize("chain", LINEAR.values(), ids=LINEAR)
def test_a_gaussian_input_through_fixed_linear_networks_is_exact(chain):
    assert_exact(
        pfp.Network(chain, SHAPE).map_parameters(lambda _, __, p: p.mean if isinstance(p, pfp.Gaussian) else p), X
    )


def test_small_noise_in_a_nonlinear_network_follows_its_gradient():
    net = small_cnn().rescale(1e-12)
    x = RNG.normal(size=(1, *net.input_shape))
    assert_allclose(pfp.propagate(net, x, "sweep").cov[0], exact_covariance(net, x), rtol=1e-5)


@pytest.mark.parametrize(
    "layer",
    [
        *(layers.MaxPool2d(3, 2, 1, rule=rule) for rule in ("clark", "largest-mean")),
        layers.MaxPool2d(2),
        *(layers.Reduce(op, (1, 3)) for op in ("var", "std", "max", "min")),
        *(layers.Reduce(op, 2) for op in ("prod", "median")),
        layers.Softmax(2),
    ],
    ids=repr,
)
def test_coupled_layers_pass_small_noise_on_by_their_gradient(layer):
    net = pfp.Network(ended(random_conv(RNG, (4, 4, 1, 1)), layer), SHAPE).rescale(1e-12)
    expected = exact_covariance(net, X.mean[:1])
    # Softmax's rule, on its 256 points, may find a little more or less than its slopes pass on.
    assert_allclose(pfp.propagate(net, X.mean[:1], "sweep").cov[0], expected, rtol=0, atol=1e-3 * expected.max())


@on_both_paths
def test_the_cases_in_which_independence_fails(run):
    kernel = layers.Conv2d(filled((1, 1, 1, 1), 0, 1))
    average = pfp.Network([kernel, layers.GlobalAvgPool2d()], (1, 4, 4))
    assert_allclose(run(average, np.ones((1, 4, 4)), "sweep").var, 1, rtol=1e-6)
    assert_allclose(run(pfp.Network([layers.Residual([])], (1,)), filled((1,), 0, 1), "sweep").var, 4, rtol=1e-6)


def test_a_correlated_input_and_dropout_match_sampling():
    root = RNG.normal(size=(2, 4, 2))
    cov = root @ root.swapaxes(1, 2)
    x = pfp.Gaussian(RNG.normal(size=(2, 4)), np.einsum("bii->bi", cov), cov)
    net = pfp.Network(
        [layers.Dropout(0.2), layers.Residual([random_dense(RNG, 4, 4)]), random_dense(RNG, 4, 3, **FIXED)], (4,)
    )
    out = pfp.propagate(net, x, "sweep")
    assert_matches_draws(out, pfp.sample(net, x, n=40_000))
    assert_within_tolerance(pfp.compile(net, "sweep")(x), out)


def test_a_sweep_of_the_last_layer_is_the_mode_output():
    net, x = small_cnn(), RNG.normal(size=(3, 2, 6, 5))
    out, expected = (
        Sweep(len(net.layers) - 1).run(NumpyBackend(), net.layers, Moments(x)),
        pfp.propagate(net, x, "output"),
    )
    assert_allclose(out.cov, expected.cov)
    assert_allclose(pfp.propagate(net, x, "sweep").mean, expected.mean)


def test_it_runs_in_pytorch():
    net, x = small_cnn(), RNG.normal(size=(3, 2, 6, 5))
    out = run_moments(TorchBackend(dtype=torch.float64), net.layers, Moments(torch.tensor(x)), "sweep")
    assert_allclose(out.cov, pfp.propagate(net, x, "sweep").cov, rtol=1e-9)


def test_too_many_outputs_are_refused_before_any_work():
    net = pfp.Network([random_conv(RNG, (1, 1, 1, 1))], (1, 300, 300))
    for run in (lambda: pfp.propagate(net, np.ones((1, 300, 300)), "sweep"), lambda: pfp.compile(net, "sweep")):
        with pytest.raises(pfp.PfpError, match="90,000 outputs"):
            run()
