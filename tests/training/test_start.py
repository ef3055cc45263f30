"""What a network takes from its data: a posterior about its weights, a level of noise, and names."""

import numpy as np
import pandas as pd
import pytest
import torch
from numpy.testing import assert_allclose, assert_array_equal
from scipy import linalg
from sklearn import datasets
from torch import nn

import pfplab as pfp
from pfplab import layers
from pfplab.training import train

RNG = np.random.default_rng(0)
X = RNG.normal(size=(200, 3))
WEIGHT = np.array([[3000.0, -1000.0, 500.0]])
TARGETS = X @ WEIGHT[0] + RNG.normal(0, 200, len(X))
LABELS = X.argmax(1)
ORDINARY = pfp.Network([layers.Dense(4 * np.eye(3), np.zeros(3))], (3,))
TABLE = pd.DataFrame(X, columns=["a", "b", "c"])
ANIMALS = np.array(["cat", "dog", "emu"])

IMAGES, DIGITS = datasets.load_digits(return_X_y=True)
IMAGES = IMAGES.reshape(-1, 1, 8, 8).astype(np.float32) / 16
MODULES = {
    "mlp": lambda: nn.Sequential(nn.Flatten(), nn.Linear(64, 32), nn.ReLU(), nn.Linear(32, 10)),
    "cnn": lambda: nn.Sequential(nn.Conv2d(1, 4, 3), nn.BatchNorm2d(4), nn.ReLU(), nn.Flatten(), nn.Linear(144, 10)),
}


def digits_module(kind, steps):
    with torch.random.fork_rng():
        torch.manual_seed(0)
        optimiser = torch.optim.Adam((module := MODULES[kind]()).parameters(), 0.03)
    for _ in range(steps):
        optimiser.zero_grad()
        nn.functional.cross_entropy(module(torch.tensor(IMAGES[:900:2])), torch.tensor(DIGITS[:900:2])).backward()
        optimiser.step()
    return module.eval()


@pytest.mark.parametrize("kind", MODULES)
@pytest.mark.parametrize("epochs", [10, pytest.param(None, marks=pytest.mark.long)])
def test_a_trained_module_keeps_its_accuracy_and_gains_uncertainty(kind, epochs):
    module, x, y = digits_module(kind, 50), IMAGES[1:900:2], DIGITS[1:900:2]
    net = pfp.from_torch(module, (1, 8, 8))
    trained = train(net, IMAGES[:900:2], DIGITS[:900:2], epochs=epochs).network
    noise = np.random.default_rng(0).random(x.shape)
    familiar, unfamiliar = (pfp.predict(pfp.sample(trained, each, 32)) for each in (x, noise))
    assert pfp.metrics.accuracy(familiar, y) > (module(torch.tensor(x)).argmax(1).numpy() == y).mean() - 0.02
    assert unfamiliar.mutual_information.mean() > 1.5 * familiar.mutual_information.mean() > 0.01
    assert trained.report is net.report
    for before, after in zip(net, trained, strict=True):
        if isinstance(before, layers.BatchNorm):
            assert isinstance(after.weight, np.ndarray)
            assert_array_equal(after.running_var, before.running_var)


def test_an_untrained_module_is_not_held_near_its_random_weights():
    net = pfp.from_torch(digits_module("mlp", 0), (1, 8, 8))
    result = train(net, IMAGES[:900], DIGITS[:900], epochs=10, learning_rate=0.02)
    assert result.history.accuracy[10] > 0.9
    assert result.network[-1].weight.var.all()


def test_the_posterior_of_a_linear_model_is_the_exact_one_under_a_prior_about_its_weights():
    start, prior_std, x, y = 0.9 * WEIGHT, 0.05, X[:20], TARGETS[:20]
    net = pfp.Network([layers.Dense(start), layers.GaussianHead(layers.head.NO_NOISE)], (3,))
    settings = {"method": "pfp", "epochs": 400, "learning_rate": 0.05, "prior_std": prior_std}
    dense, head = train(net, x, y, **settings).network
    noise, prior_var = np.exp(head.log_var), prior_std**2 * np.square(start).mean()
    precision = x.T @ x / noise + np.eye(3) / prior_var
    assert_allclose(dense.weight.mean[0], linalg.solve(precision, x.T @ y / noise + start[0] / prior_var), 2e-3)
    assert_allclose(dense.weight.var[0], 1 / precision.diagonal(), rtol=0.05)


@pytest.mark.parametrize("before", [[], [layers.Dropout(1e-6)]], ids=["ordinary", "dropout"])
def test_a_missing_noise_starts_at_the_error_in_the_targets_units(before):
    net = pfp.Network([*before, layers.Dense(WEIGHT), layers.GaussianHead(layers.head.NO_NOISE)], (3,))
    trained = train(net, X, TARGETS, epochs=1).network
    assert np.exp(trained[-1].log_var / 2) == pytest.approx((TARGETS - X @ WEIGHT[0]).std(), rel=0.02)


@pytest.mark.parametrize(
    ("net", "make_bayesian", "becomes_gaussian"),
    [
        (ORDINARY, None, True),
        (ORDINARY, False, False),
        (pfp.Network([layers.Dense(pfp.Gaussian(4 * np.eye(3), 0), np.zeros(3))], (3,)), None, True),
        (pfp.Network([layers.Dense(np.zeros((3, 3)), np.zeros(3))], (3,)), None, True),
        (pfp.Network([layers.Dropout(0.1), *ORDINARY], (3,)), None, False),
        (pfp.Network([layers.Dropout(0.1), *ORDINARY], (3,)), True, True),
        (pfp.Network([layers.Dense(pfp.Gaussian(np.eye(3), 0.01)), *ORDINARY], (3,)), None, False),
        (pfp.models.discretize(ORDINARY), None, False),
    ],
)
def test_by_default_only_a_network_with_nothing_random_is_made_bayesian(net, make_bayesian, becomes_gaussian):
    bias = train(net, X, LABELS, epochs=1, make_bayesian=make_bayesian).network[-1].bias
    assert (isinstance(bias, pfp.Gaussian) and bias.var.all()) == becomes_gaussian


def test_a_network_takes_names_from_its_data_and_matches_validation_data_to_them():
    named = train(ORDINARY, TABLE, ANIMALS[LABELS], validation=(TABLE[["c", "a", "b"]], ANIMALS[LABELS]), epochs=2)
    pd.testing.assert_frame_equal(named.history, train(ORDINARY, X, LABELS, validation=(X, LABELS), epochs=2).history)
    for net in (named.network, pfp.to_torch(named.network).network()):
        assert (net.feature_names, net.class_names) == (("a", "b", "c"), ("cat", "dog", "emu"))


def test_a_network_keeps_its_names_and_matches_its_data_to_them():
    net = ORDINARY.with_names(features=["a", "b", "c"], classes=ANIMALS[::-1])
    named = train(net, TABLE[["b", "c", "a"]], list(ANIMALS[::-1][LABELS]), epochs=2)
    pd.testing.assert_frame_equal(named.history, train(ORDINARY, X, LABELS, epochs=2).history)
    assert (named.network.feature_names, named.network.class_names) == (net.feature_names, net.class_names)


@pytest.mark.parametrize(
    ("y", "classes"),
    [
        (pd.Series(LABELS, name="label"), None),
        (pd.DataFrame({"label": ANIMALS[LABELS]}), ("cat", "dog", "emu")),
        (pd.Categorical(ANIMALS[LABELS], ANIMALS[::-1]), ("cat", "dog", "emu")),
        (pd.Series(np.array([2, 10, 11])[LABELS], dtype="category"), ("2", "10", "11")),
    ],
)
def test_labels_name_the_classes(y, classes):
    result = train(ORDINARY, X, y, epochs=1)
    assert result.network.class_names == classes
    assert result.history.accuracy[1] > 0.9


def test_columns_name_several_labels():
    net = pfp.Network([*ORDINARY, layers.BernoulliHead()], (3,))
    result = train(net, X, pd.DataFrame(X > 0, columns=["z", "y", "x"]), epochs=1)
    assert result.network.class_names == ("z", "y", "x")
    assert result.history.accuracy[1] > 0.9


def test_columns_name_a_regressors_targets():
    y = pd.DataFrame({"small": X[:, 0], "large": TARGETS})
    assert train(pfp.models.regressor(X, TARGETS), X, y.large, epochs=1).network.target_names == ("large",)
    net = pfp.models.regressor(X, y.to_numpy())
    swapped, plain = (train(net, X, y, validation=(X, each), epochs=1) for each in (y[["large", "small"]], y))
    assert swapped.network.target_names == ("small", "large")
    pd.testing.assert_frame_equal(swapped.history, plain.history)


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"y": ANIMALS[LABELS % 2]}, "3 classes, but the labels name 2"),
        ({"y": ["cat", "dog", None, "cat"] * 50}, "example 2 is missing"),
        ({"validation": (TABLE[["a", "b"]].assign(d=0), LABELS)}, "validation data do not fit.*'c'"),
    ],
)
def test_names_that_do_not_fit_are_refused(change, message):
    with pytest.raises(pfp.PfpError, match=message):
        train(**{"net": ORDINARY, "x": TABLE, "y": LABELS, **change})


def test_sorted_labels_do_not_scramble_the_classes_of_a_trained_network():
    numbers, names = np.arange(30) % 3, np.array(["low", "mid", "high"])
    net, x = pfp.Network([layers.Dense(9 * np.eye(3))], (3,)), np.eye(3)[numbers]
    with pytest.raises(pfp.PfpError, match=r"with_names\(classes=\['low', 'mid', 'high'\]\)"):
        train(net, x, names[numbers], epochs=1)
    assert train(net.with_names(classes=names), x, names[numbers], epochs=1).history["accuracy"].item() == 1
