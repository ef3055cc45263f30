import numpy as np
import pytest

import pfplab as pfp
from pfplab.training import train
from pfplab.training.settings import default_schedule

REGRESSOR = pfp.models.regressor(np.eye(3), np.arange(3))


@pytest.mark.parametrize("net", [pfp.models.mlp(), REGRESSOR], ids=["classes", "regression"])
def test_large_data_sets_and_given_epochs_get_the_plain_schedule(net):
    assert default_schedule(net, 45_000, 128, None) == {"epochs": 10, "learning_rate": 0.003, "kl_warmup": 0}
    assert default_schedule(net, 100, 128, 7) == {"epochs": 7, "learning_rate": 0.003, "kl_warmup": 0}


def test_the_defaults_find_a_small_regression_and_its_noise():
    rng = np.random.default_rng(0)
    x = rng.uniform(-2, 2, (600, 2))
    y = 100 * x[:, 0] * x[:, 1] + rng.normal(0, 10, len(x))  # least squares leaves an error of 133
    net = train(pfp.models.regressor(x[:300], y[:300]), x[:300], y[:300]).network
    prediction = pfp.predict(pfp.propagate(net, x[300:]))
    assert pfp.metrics.rmse(prediction, y[300:]) < 15
    assert np.sqrt(prediction.aleatoric_var.mean()) == pytest.approx(10, rel=0.5)


@pytest.mark.long
@pytest.mark.parametrize("widths", [(50,), (256, 256, 256)])
def test_the_defaults_fit_concrete(shared_data, monkeypatch, widths):
    monkeypatch.setenv("PFPLAB_DATA", str(shared_data))
    (x, y), (test_x, test_y) = (pfp.datasets.load("concrete", split) for split in ("train", "test"))
    net = train(pfp.models.regressor(x, y, widths=widths), x, y).network
    assert pfp.metrics.rmse(pfp.predict(pfp.sample(net, test_x, 100)), test_y) < 6
