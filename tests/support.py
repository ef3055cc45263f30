"""Random networks, the two paths that compute moments, and the tolerances that tests share."""

import contextlib
import math
import subprocess
import sys

import numpy as np
import pytest

import pfplab as pfp
from pfplab import layers
from pfplab.distributions import FullGaussian, KroneckerGaussian
from pfplab.network import indices_of

# Five standard errors are passed by chance once in 1.7 million comparisons.
STANDARD_ERRORS = 5


def run_compiled(net, x, covariance="auto"):
    return pfp.compile(net, covariance=covariance, threads=1, strategy="pass")(x)


def sample_compiled(net, x, n=1000, seed=0):
    return pfp.compile_sampler(net)(x, n=n, seed=seed)


#: Gives a test ``run(net, x)``, once as the reference and once compiled.
on_both_paths = pytest.mark.parametrize("run", [pfp.propagate, run_compiled], ids=["reference", "compiled"])
#: Gives a test ``sample(net, x, n=, seed=)``, once as the reference and once compiled.
on_both_samplers = pytest.mark.parametrize("sample", [pfp.sample, sample_compiled], ids=["reference", "compiled"])


def with_valid_indices(net, x):
    """The batch `x`, with certain whole numbers where `net` takes indices."""
    indices = indices_of(net)
    if not indices or not isinstance(x, pfp.Gaussian):
        return indices.filled(x)
    real = ~indices.mask
    return pfp.Gaussian(indices.filled(x.mean), x.var * real, None if x.cov is None else x.cov * np.outer(real, real))


def alone(layer, x):
    """A network of one layer that takes the batch `x`."""
    return pfp.Network([layer], x.shape[1:])


def filled(shape, mean, var):
    return pfp.Gaussian(np.full(shape, float(mean)), var)


def random_gaussian(rng, shape, scale=1.0):
    """Means and standard deviations of about `scale`, which float32 holds exactly."""
    mean, var = rng.normal(0, scale, shape), scale**2 * rng.uniform(0.1, 1, shape)
    return pfp.Gaussian(mean.astype(np.float32), var.astype(np.float32))


def random_parameter(rng, shape, kind="gaussian"):
    """A weight or a bias that is "gaussian", "discrete", "deterministic" or "absent"."""
    if kind == "discrete":
        return pfp.Discrete(np.array([-1, 0, 1]) / math.sqrt(math.prod(shape[1:])), rng.dirichlet(np.ones(3), shape))
    gaussian = random_gaussian(rng, shape, 1 / math.sqrt(math.prod(shape[1:])))
    return {"gaussian": gaussian, "deterministic": gaussian.mean, "absent": None}[kind]


def random_dense(rng, inputs, outputs, weight="gaussian", bias="gaussian"):
    return layers.Dense(random_parameter(rng, (outputs, inputs), weight), random_parameter(rng, (outputs,), bias))


def correlated_dense(rng, inputs, outputs, kind, bias=True):
    """A layer with a "kronecker" or a "full" covariance."""
    mean, scale = rng.normal(0, inputs**-0.5, (outputs, inputs)), 0.2 * inputs**-0.5
    if kind == "full":
        weight = FullGaussian(mean, rng.normal(0, scale, (7, *mean.shape)))
    else:
        left, right = (np.linalg.qr(rng.normal(size=(size, size)))[0] for size in mean.shape)
        weight = KroneckerGaussian(mean, left, right, rng.uniform(0, 10 * scale**2, mean.shape))
    return layers.Dense(
        weight, FullGaussian(rng.normal(size=outputs), rng.normal(0, 0.1, (7, outputs))) if bias else None
    )


def random_conv(rng, shape, weight="gaussian", bias="gaussian", **geometry):
    return layers.Conv2d(random_parameter(rng, shape, weight), random_parameter(rng, shape[:1], bias), **geometry)


def small_cnn(seed=0):
    """A Bayesian network with every family of layer, from (2, 6, 5) to 3 outputs."""
    rng = np.random.default_rng(seed)
    features = [layers.Normalize(0.1, 0.8), random_conv(rng, (3, 2, 3, 3), padding=1), layers.ReLU()]
    head = [random_dense(rng, 18, 7), layers.ReLU(), random_dense(rng, 7, 3)]
    return pfp.Network([*features, layers.MaxPool2d(2), layers.Flatten(), *head], (2, 6, 5))


def dropout_mlp():
    """A classifier of 4 classes whose units agree, as trained ones do, so that dropout scales its logits."""
    rng = np.random.default_rng(0)
    first = rng.normal(size=(4, 6)).repeat(6, axis=0)
    votes = (np.eye(4).repeat(6, axis=1) + rng.normal(0, 0.05, (4, 24))) / 6
    hidden = [layers.Dense(votes.repeat(6, axis=0) - 0.02), layers.ReLU(), layers.Dropout(0.5)]
    return pfp.Network(
        [layers.Dense(first), layers.ReLU(), layers.Dropout(0.5), *hidden, layers.Dense(12 * votes)], (6,)
    )


def with_ending(net, ending):
    """A network with 3 logits, turned into one of each task."""
    rng = np.random.default_rng(0)
    last = {
        "logits": [],
        "softmax": [layers.Softmax()],
        "binary": [random_dense(rng, 3, 1), layers.BernoulliHead()],
        "multilabel": [layers.BernoulliHead()],
        "sigmoid": [layers.Sigmoid()],
        "regression": [layers.GaussianHead(log_var=-1.0, mean=[5, 0, 1], std=2)],
        "aleatoric": [random_dense(rng, 3, 4), layers.GaussianHead(mean=5, std=[2, 3])],
    }
    return pfp.Network([*net, *last[ending]], net.input_shape)


def random_network(seed):
    """Two convolution blocks and two dense layers, of sizes that fit no vector and no tile."""
    rng = np.random.default_rng(seed)

    def pair(low, high):
        return tuple(rng.integers(low, high + 1, 2))

    def kinds():
        return rng.choice(["gaussian", "gaussian", "deterministic"]), rng.choice(["deterministic", "absent"])

    shape = (int(rng.choice([1, 3, 4, 6])), *pair(9, 19))
    net = pfp.Network([layers.Normalize(rng.normal(size=shape[0]), rng.uniform(0.5, 2, shape[0]))], shape)
    while len(net.layers) < 7:
        channels = net.output_shape[0]
        groups = rng.choice([g for g in range(1, 7) if channels % g == 0])
        weight = (groups * rng.choice([1, 3, 5, 9]), channels // groups, *pair(1, 4))
        conv = random_conv(
            rng, weight, *kinds(), stride=pair(1, 2), padding=pair(0, 2), dilation=pair(1, 2), groups=groups
        )
        kernel = pair(1, 3)
        padding = [rng.integers(size // 2 + 1) for size in kernel]
        pool = layers.MaxPool2d(kernel, pair(1, 2), padding, pair(1, 2), ceil_mode=rng.integers(2))
        tail = [layers.ReLU(), pool] if rng.integers(2) else [pool, layers.ReLU()]
        with contextlib.suppress(pfp.PfpError):  # the windows do not fit: draw others
            net = pfp.Network([*net, conv, *tail], shape)
    hidden = rng.choice([5, 17, 33])
    head = [random_dense(rng, math.prod(net.output_shape), hidden), layers.ReLU(), random_dense(rng, hidden, 7)]
    return pfp.Network([*net, layers.Flatten(), *head], shape)


def assert_within_tolerance(found, reference, input_var=0.0):
    """Hold a float32 result to the documented distance from the float64 reference.

    That is 1e-3 of each variance, and 1e-3 standard deviations plus rounding in each mean.
    A single rule may also be off by 1e-9 of its `input_var`.
    """
    assert found.shape == reference.shape
    assert (found.var >= 0).all()
    # A sum is rounded on the scale of its terms, for which the largest output stands in.
    rounding = 16 * np.finfo(np.float32).eps * np.abs(reference.mean).max(initial=0)
    assert_near(found.mean, reference.mean, 1e-3 * reference.std + rounding, "mean")
    assert_near(found.var, reference.var, 1e-3 * reference.var + 1e-9 * input_var, "variance")
    assert (found.cov is None) == (reference.cov is None)
    if reference.cov is not None:
        assert_near(found.cov, reference.cov, 1e-3 * reference.std[:, :, None] * reference.std[:, None], "covariance")


def known(run, mean, var):
    """Equals a (mean, variance) given to six decimals, or to the documented 1e-3 if `run` is compiled."""
    if run is pfp.propagate:
        return pytest.approx((mean, var), abs=1e-6)
    return pytest.approx(mean, abs=1e-3 * math.sqrt(var)), pytest.approx(var, rel=1e-3)


def assert_matches_draws(gaussian, draws):
    """The mean, the variance and any covariance are those of `draws`, to their standard errors."""
    assert gaussian.shape == draws.shape[1:]
    assert_is_average(gaussian.mean, draws, "mean")
    centred = draws - gaussian.mean
    assert_is_average(gaussian.var, centred**2, "variance")
    if gaussian.cov is not None:
        assert_is_average(gaussian.cov, centred[..., :, None] * centred[..., None, :], "covariance")


def assert_is_average(expected, terms, what="value"):
    standard_error = terms.std(axis=0, ddof=1) / math.sqrt(len(terms))
    assert_near(terms.mean(axis=0), expected, STANDARD_ERRORS * standard_error + 1e-10, f"sampled {what}")


def assert_near(found, expected, allowed, what="value"):
    """Like ``assert_allclose``, with a tolerance for each entry."""
    found, expected, allowed = np.broadcast_arrays(found, expected, allowed)
    wrong = ~(np.abs(found - expected) <= allowed)
    if wrong.any():
        at = tuple(np.argwhere(wrong)[0].tolist())
        pytest.fail(f"The {what} at {at} is {found[at]}, not {expected[at]} ± {allowed[at]:.3g} ({wrong.sum()} wrong).")


def run_python(code):
    """What `code` prints in a fresh interpreter, which must exit cleanly."""
    done = subprocess.run([sys.executable, "-c", code], capture_output=True, text=True, timeout=300, check=False)
    assert done.returncode == 0, done.stderr
    return done.stdout.strip()
