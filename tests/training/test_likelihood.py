import numpy as np
import pytest
from scipy import special, stats

import pfplab as pfp
from pfplab import layers
from pfplab.training import train

RNG = np.random.default_rng(0)
X = RNG.normal(size=(4, 3))


def dense(outputs, inputs=3):
    return layers.Dense(pfp.Gaussian(RNG.normal(0, 0.5, (outputs, inputs)), 0.1))


def first_nll(net, x, y, **settings):
    return train(net, x, y, epochs=1, method="pfp", **settings).history.nll[1]


def correlated(outputs):
    """Layers whose outputs are exactly Gaussian, and correlated."""
    return [dense(3), layers.Dense(RNG.normal(0, 0.8, (outputs, 3)))]


def test_the_aleatoric_loss_is_the_mean_over_draws():
    body, y = correlated(4), RNG.normal(5, 2, (4, 2))
    head = layers.GaussianHead(mean=[5, 4], std=[2, 3])
    f, s = np.split(pfp.sample(pfp.Network(body, (3,)), X, 100_000), 2, axis=2)
    nll = -stats.norm.logpdf(y, head.mean + head.std * f, head.std * np.exp(s / 2)).sum(2).mean(1)
    assert first_nll(pfp.Network([*body, head], (3,)), X, y) == pytest.approx(nll.mean(), abs=4 * stats.sem(nll))


def test_the_loss_of_a_classifier_is_the_mean_over_draws():
    net, labels = pfp.Network(correlated(5), (3,)), [0, 1, 4, 2]  # a singular covariance
    nll = -special.log_softmax(pfp.sample(net, X, 20_000), axis=2)[:, range(4), labels].mean(1)
    assert first_nll(net, X, labels) == pytest.approx(nll.mean(), abs=4 * stats.sem(nll))


@pytest.mark.parametrize("method", ["sampling", "pfp"])
def test_linear_regression_finds_the_exact_posterior(method):
    x = np.linspace(-1, 1, 40)[:, None]
    y = 2 * x[:, 0] + np.random.default_rng(1).normal(0, 0.5, 40)
    net = pfp.Network([layers.Dense(pfp.Gaussian([[0.0]], 0.01)), layers.GaussianHead(0.0, 100, 3)], (1,))
    result = train(net, x, 100 + 3 * y, method=method, epochs=400, learning_rate=0.05)
    weight, noise = result.network[0].weight, np.exp(result.network[1].log_var)
    var = 1 / (1 + (x * x).sum() / noise)
    assert weight.mean.item() == pytest.approx(var * (x[:, 0] @ y) / noise, rel=0.01)
    assert weight.std.item() == pytest.approx(var**0.5, rel=0.05)
    squares = np.mean((y - weight.mean.item() * x[:, 0]) ** 2 + var * x[:, 0] ** 2)
    assert noise == pytest.approx(squares, rel=0.05)
    assert result.history.rmse[-50:].mean() == pytest.approx(3 * squares**0.5, rel=0.05)


def test_the_rules_draw_nothing_and_take_an_inputs_variance():
    net, y = pfp.models.regressor(X, X[:, 0], widths=(4,)), X[:, 0]
    first, second = (first_nll(net, X, y, seed=seed) for seed in (0, 1))
    assert first == pytest.approx(second, rel=1e-6)
    assert first_nll(net, pfp.Gaussian(X, 100), y) > first + 0.1


def test_the_rules_track_a_batch_norms_total_variance():
    net = pfp.Network([layers.BatchNorm(np.ones(3), momentum=1)], (3,))
    norm = train(net, pfp.Gaussian(X, 3), [0, 1, 2, 0], epochs=1, method="pfp").network[0]
    assert type(norm) is layers.BatchNorm
    np.testing.assert_allclose(norm.running_var, X.var(0, ddof=1) + 3 * 4 / 3, rtol=1e-5)


def test_a_new_regressor_standardises_each_column():
    x, y = np.column_stack([1000 + 50 * X[:, 0], np.full(4, 0.1)]), X[:, 1:]
    net = pfp.models.regressor(x, y, noise="aleatoric")
    np.testing.assert_allclose(net[0](x).mean.std(0), [1, 0], atol=1e-9)
    np.testing.assert_allclose([net[-1].mean, net[-1].std], [y.mean(0), y.std(0)])
    assert net.shapes[-2:] == [(4,), (2,)]
    with pytest.raises(pfp.PfpError, match=r"shape \(4, 2\)"):
        train(net, x, y[:, 0])
    with pytest.raises(pfp.PfpError, match="single feature"):
        pfp.models.regressor(x[:, 0], y)


def test_the_bundled_sine_fits_and_knows_where_it_has_no_data():
    x = np.array([-2.5, 2.5, 0, -6, 6])[:, None]
    out = pfp.propagate(pfp.load("sine"), x)
    np.testing.assert_allclose(out.mean[:2], np.sin(x[:2]), atol=0.1)
    assert out.std[2:].min() > 1.5 * out.std[:2].max()
