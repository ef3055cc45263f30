"""Correlated parameters, against their covariance matrices written out and against sampling."""

import dataclasses
import pickle
from pathlib import Path

import numpy as np
import pytest
import scipy.linalg

import pfplab as pfp
from pfplab import layers
from pfplab.compiler import Schedule
from pfplab.covariance import COVARIANCES
from pfplab.distributions import FullGaussian, KroneckerGaussian
from tests.compiler.export.test_export import run
from tests.support import (
    assert_matches_draws,
    assert_within_tolerance,
    on_both_samplers,
    random_conv,
    random_dense,
    random_gaussian,
)

pytestmark = pytest.mark.filterwarnings("error::UserWarning")
on_both_kinds = pytest.mark.parametrize("kind", ["kronecker", "full"])

STORED = Path(__file__).parents[1] / "stored" / "network-v3-correlated.safetensors"
RNG = np.random.default_rng(0)
X, MIXING = RNG.normal(size=(3, 4)), RNG.normal(size=(4, 4))
UNCERTAIN = pfp.Gaussian(X, RNG.uniform(0.2, 2, X.shape))
COV = MIXING * UNCERTAIN.var[:, None] @ MIXING.T
CORRELATED = pfp.Gaussian(X, np.einsum("bii->bi", COV), COV)


def correlated(kind, inputs=4, outputs=3):
    """A dense layer, and the covariance of its weights in row order and then its biases."""
    rng = np.random.default_rng(1)
    weight, bias = rng.normal(size=(outputs, inputs)), rng.normal(size=outputs)
    if kind == "full":
        root = rng.normal(size=(weight.size + outputs, 20)) / 4
        parts = (
            FullGaussian(weight, root[:-outputs].T.reshape(-1, *weight.shape)),
            FullGaussian(bias, root[-outputs:].T),
        )
        return layers.Dense(*parts), root @ root.T
    left, right, root = (rng.normal(size=(size, size)) / 2 for size in (outputs, inputs, outputs))
    variances, basis = rng.uniform(0, 1, weight.shape), np.kron(left, right)
    cov = scipy.linalg.block_diag(basis * variances.ravel() @ basis.T, root @ root.T)
    return layers.Dense(KroneckerGaussian(weight, left, right, variances), FullGaussian(bias, root.T)), cov


def exact(layer, cov, mean, spread):
    """The outputs' covariance, for features of this `mean` and covariance `spread`."""
    weight, identity = layer.weight.mean, np.eye(layer.weight.shape[0])

    def through(vector, one):
        jacobian = np.hstack([np.kron(identity, vector), one * identity])
        return jacobian @ cov @ jacobian.T

    roots = [(vectors * np.sqrt(values.clip(0))).T for values, vectors in map(np.linalg.eigh, spread)]
    own = [through(m, 1) + sum(through(row, 0) for row in root) for m, root in zip(mean, roots, strict=True)]
    return own + weight @ spread @ weight.T


def assert_exact(out, expected):
    np.testing.assert_allclose(out.var, np.einsum("bii->bi", expected), rtol=1e-9)
    np.testing.assert_allclose(out.cov, expected, atol=1e-9)


def classifier(kind):
    rng = np.random.default_rng(2)
    return pfp.Network([random_dense(rng, 4, 4), layers.Tanh(), correlated(kind)[0]], (4,))


@on_both_kinds
def test_the_marginal_variances_are_the_diagonal(kind):
    layer, cov = correlated(kind)
    np.testing.assert_allclose(np.r_[layer.weight.var.ravel(), layer.bias.var], np.diag(cov))


@on_both_kinds
@pytest.mark.parametrize("covariance", COVARIANCES)
@pytest.mark.parametrize("x", [X, UNCERTAIN], ids=["plain", "uncertain"])
def test_every_mode_is_exact_for_independent_features(kind, covariance, x):
    layer, cov = correlated(kind)
    expected = exact(layer, cov, X, (0 * X if x is X else x.var)[:, None] * np.eye(4))
    out = pfp.propagate(pfp.Network([layer], (4,)), x, covariance)
    np.testing.assert_allclose(out.mean, X @ layer.weight.mean.T + layer.bias.mean)
    assert (out.cov is None) == (covariance == "diagonal")
    assert_exact(out if out.cov is not None else pfp.Gaussian(out.mean, out.var, expected), expected)


@on_both_kinds
def test_the_output_mode_includes_it(kind):
    layer, cov = correlated(kind)
    found = pfp.propagate(pfp.Network([layer], (4,)), UNCERTAIN, "output").cov
    np.testing.assert_allclose(found, exact(layer, cov, X, UNCERTAIN.var[:, None] * np.eye(4)))


@on_both_kinds
@pytest.mark.parametrize("covariance", ["auto", "sweep", "full", "shared"])
def test_the_features_covariance_reaches_the_weights_noise(kind, covariance):
    layer, cov = correlated(kind)
    assert_exact(pfp.propagate(pfp.Network([layer], (4,)), CORRELATED, covariance), exact(layer, cov, X, COV))
    mixing, expected = layers.Dense(MIXING), exact(layer, cov, X @ MIXING.T, COV)
    for steps in ([mixing, layer], [mixing, layers.Add([[layer]])], [layers.Add([[mixing, layers.Add([[layer]])]])]):
        assert_exact(pfp.propagate(pfp.Network(steps, (4,)), UNCERTAIN, covariance), expected)


@on_both_kinds
@pytest.mark.parametrize("covariance", ["auto", "sweep", "shared"])
def test_noise_that_positions_share_reaches_it_too(kind, covariance):
    conv = layers.Conv2d(pfp.Gaussian(np.ones((1, 1, 1, 1)), 0.5))
    layer, cov = correlated(kind)
    out = pfp.propagate(pfp.Network([conv, layers.Flatten(), layer], (1, 2, 2)), X.reshape(3, 1, 2, 2), covariance)
    assert_exact(out, exact(layer, cov, X, 0.5 * X[:, :, None] * X[:, None]))


@on_both_kinds
@pytest.mark.parametrize("covariance", ["auto", "sweep", "full", "shared"])
def test_later_layers_and_skip_connections_meet_its_covariance(kind, covariance):
    layer, rng = correlated(kind, outputs=4)[0], np.random.default_rng(0)
    layer = layers.Dense(layer.weight, random_gaussian(rng, (4,)))
    net = pfp.Network([layers.Residual([layer]), layers.Normalize(0.5, 2.0), layers.Dense(MIXING[:2])], (4,))
    assert_matches_draws(pfp.propagate(net, UNCERTAIN, covariance), pfp.sample(net, UNCERTAIN, 20_000))


def test_the_sweep_gives_the_variances_of_outputs_that_are_no_vector():
    layer, cov = correlated("full")
    net = pfp.Network([layer, layers.Dense(MIXING[:, :3]), layers.Reshape((2, 2))], (4,))
    expected = MIXING[:, :3] @ exact(layer, cov, X, 0 * COV) @ MIXING[:, :3].T
    np.testing.assert_allclose(pfp.propagate(net, X, "sweep").var.reshape(3, 4), np.einsum("bii->bi", expected))


def test_a_mode_that_loses_the_correlation_says_so():
    net = pfp.Network([layers.Add([[layers.Flatten(), correlated("full")[0]]])], (1, 2, 2))
    with pytest.warns(UserWarning, match=r"no covariance through Dense\(weight=FullGaussian"):
        pfp.propagate(net, X.reshape(3, 1, 2, 2), "shared")
    rng = np.random.default_rng(0)
    features = [random_conv(rng, (8, 1, 3, 3)), random_conv(rng, (8, 8, 3, 3)), layers.GlobalAvgPool2d()]
    wide = pfp.Network([*features, layers.Flatten(), correlated("kronecker", 8, 200)[0]], (1, 16, 16))
    with pytest.warns(UserWarning, match="correlated weights may then give far too much variance"):
        pfp.propagate(wide, np.ones((1, 16, 16)))


def test_features_too_many_to_sweep_are_refused_only_if_they_are_random():
    steps = [layers.AvgPool2d(64), layers.Flatten(), correlated("kronecker", 1024, 2)[0]]
    net, x = pfp.Network(steps, (1, 2048, 2048)), np.ones((1, 2048, 2048))
    assert pfp.propagate(net, x, "sweep").cov.shape == (1, 2, 2)
    with pytest.raises(pfp.PfpError, match="1,024 random features"):
        pfp.propagate(net, pfp.Gaussian(x, 1.0), "sweep")


@on_both_kinds
@pytest.mark.parametrize("covariance", ["diagonal", "output", "full", "auto"])
def test_the_compiled_pass_agrees(kind, covariance):
    net = pfp.Network([layers.Dropout(0.2), *classifier(kind)], (4,))
    assert_within_tolerance(pfp.compile(net, covariance, strategy="pass")(X), pfp.propagate(net, X, covariance))


@on_both_kinds
@on_both_samplers
def test_the_samplers_draw_the_correlation(kind, sample):
    layer, cov = correlated(kind)
    expected, draws = exact(layer, cov, X, 0 * COV), sample(pfp.Network([layer], (4,)), X, n=10_000)
    mean = X @ layer.weight.mean.T + layer.bias.mean
    assert_matches_draws(pfp.Gaussian(mean, np.einsum("bii->bi", expected), expected), draws)
    np.testing.assert_allclose(draws[:7], pfp.sample(pfp.Network([layer], (4,)), X, 7, chunk_size=2), atol=1e-5)


@on_both_kinds
@pytest.mark.parametrize("local", ["dense", True])
def test_local_sampling_and_hybrids_keep_the_correlation(kind, local):
    net = pfp.Network([classifier(kind)[0], correlated(kind)[0]], (4,))
    expected = pfp.propagate(net, X, "full")
    assert_matches_draws(expected, pfp.sample(net, X, 10_000, local=local))
    for split in (1, 2):
        assert_matches_draws(expected, pfp.hybrid(net, X, split, n=10_000, method="independent", local=local))


@on_both_kinds
def test_scaling_keeps_the_correlation(kind):
    net = pfp.Network([correlated(kind)[0]], (4,))
    out = pfp.propagate(net, X)
    assert_exact(pfp.propagate(net.rescale(0.3), X), 0.3 * out.cov)
    assert not pfp.propagate(net.rescale(0), X).cov.any()
    fit = pfp.calibrate_to_labels(net, X, [0, 1, 2])
    assert_exact(pfp.propagate(fit.net, X), out.cov / fit.factors["temperature"] ** 2)


@on_both_kinds
def test_files_and_pickles_restore_it_to_the_bit(kind, tmp_path):
    net = classifier(kind)
    expected, size = pfp.propagate(net, X, "diagonal"), len(pickle.dumps(net))
    pfp.propagate(net, CORRELATED, "full")
    assert len(pickle.dumps(net[-1].weight)) < size
    pfp.save(net, tmp_path / "net.safetensors")
    for found in (pfp.load(tmp_path / "net.safetensors"), pickle.loads(pickle.dumps(net))):
        assert not any(array.flags.writeable for array in found[-1].weight.arrays().values())
        np.testing.assert_array_equal(pfp.propagate(found, X, "diagonal").var, expected.var)
        np.testing.assert_array_equal(pfp.sample(found, X, 3), pfp.sample(net, X, 3))


def test_the_stored_file_still_loads():
    net = pfp.load(STORED)
    for layer, (expected, cov) in zip(net, (correlated("kronecker", 4, 4), correlated("full")), strict=True):
        out = pfp.propagate(pfp.Network([layer], (4,)), X)
        np.testing.assert_allclose(out.mean, X @ expected.weight.mean.T + expected.bias.mean)
        assert_exact(out, exact(expected, cov, X, 0 * COV))


@on_both_kinds
def test_the_tools_take_it(kind):
    net, x = classifier(kind), np.random.default_rng(0).normal(size=(16, 4))
    assert pfp.check_layer(net[-1], (4,), means=[1], variances=[0, 1], progress=False).passed
    assert pfp.diagnose(net, x[:2], progress=False).table is not None
    assert_within_tolerance(
        pfp.compile(net, "diagonal", schedule=Schedule(moments="raw"))(x), pfp.propagate(net, x, "diagonal")
    )


def test_adapting_keeps_it():
    net = pfp.Network([layers.Dropout(0.2), layers.Dense(MIXING), correlated("kronecker")[0]], (4,))
    adapted = pfp.adapt(net, np.random.default_rng(0).normal(size=(16, 4)), progress=False)
    found, expected = pfp.propagate(adapted, X), pfp.propagate(net, X, "full")
    # Independent weights would leave the outputs with other correlations.
    assert adapted.adaptation and np.abs(found.cov - expected.cov).max() < 0.1 * expected.var.max()


def test_an_export_passes_its_own_test(tmp_path):
    pfp.export(classifier("kronecker"), folder := tmp_path / "model")
    assert run(folder, "selftest").returncode == 0


@dataclasses.dataclass(frozen=True, eq=False, repr=False)
class Masked(layers.Dense):
    pass


VECTOR, MATRIX = FullGaussian(np.ones(2), np.eye(2)), KroneckerGaussian(*[np.eye(2)] * 4)


@pytest.mark.parametrize(
    ("make", "message"),
    [
        (lambda: FullGaussian(np.ones(2), np.ones((2, 3))), r"factors have shape \(2, 3\)"),
        (lambda: FullGaussian(np.ones(2), np.ones((0, 2))), "one or more arrays"),
        (lambda: FullGaussian(np.ones(2), [[1, np.nan]]), "NaN"),
        (lambda: KroneckerGaussian(np.ones((2, 3)), np.eye(3), np.eye(2), np.ones((2, 3))), "must have the shapes"),
        (lambda: KroneckerGaussian(*[np.eye(2)] * 3, -np.eye(2)), "variances are negative"),
        (lambda: layers.Dense(np.eye(2), VECTOR), "weight must be a KroneckerGaussian or a FullGaussian"),
        (lambda: layers.Dense(FullGaussian(np.eye(2), np.ones((3, 2, 2))), VECTOR), "have 3 and 2 factors"),
        (lambda: pfp.Network([layers.Dense(MATRIX)], (3, 2)), "correlated, so it takes only vectors"),
        (lambda: layers.Conv1d(np.ones((2, 1, 1)), VECTOR), "Only the built-in Dense"),
        (lambda: layers.PReLU(VECTOR), "PReLU's weight is a FullGaussian"),
        (lambda: Masked(MATRIX), "Masked's weight is a KroneckerGaussian"),
        (lambda: pfp.propagate(pfp.Network([], (2,)), VECTOR), "is FullGaussian"),
    ],
)
def test_what_would_be_read_wrongly_is_refused(make, message):
    with pytest.raises(pfp.PfpError, match=message):
        make()
