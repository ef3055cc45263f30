import shutil
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from matplotlib.figure import Figure
from scipy import special

import pfplab as pfp
from pfplab import layers
from pfplab.training import checkpoint, train
from pfplab.training.run import Run

X = np.sin(np.arange(60.0)).reshape(20, 3)
Y = (X[:, 0] > 0).astype(int)
DENSE = layers.Dense(pfp.Gaussian(np.arange(6).reshape(2, 3) / 8, 0.25))
NET = pfp.Network([DENSE, layers.BatchNorm(np.ones(2)), layers.Dropout(0.25)], (3,))
SETTINGS = {"epochs": 4, "batch_size": 8, "learning_rate": 0.05, "kl_warmup": 3, "freeze_after": 3}
VERSION_1 = Path(__file__).parents[1] / "stored" / "training-v1.safetensors"  # `interrupt` after 7 steps
POINTS = pfp.Network([layers.Dense(np.array([[-2.0, 0, 0], [2, 0, 0]]))], (3,))


def interrupt(path, steps, x=X, **settings):
    descend, remaining = Run._descend, iter(range(steps, -1, -1))

    def stopping(*arguments):
        if not next(remaining):
            raise KeyboardInterrupt
        descend(*arguments)

    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(Run, "_descend", stopping)
        with pytest.raises(KeyboardInterrupt):
            train(NET, x, Y, checkpoint=path, **SETTINGS, **settings)


@pytest.mark.parametrize("method", ["sampling", "pfp"])
@pytest.mark.parametrize(("steps", "epochs_done"), [(1, 0), (4, 1), (10, 3)])
def test_a_resumed_run_equals_an_uninterrupted_one(tmp_path, method, steps, epochs_done):
    x, path, settings = pfp.Gaussian(X, 0.1), tmp_path / "run", {"method": method, "validation": (X, Y)}
    interrupt(path, steps, x, **settings)
    assert len(checkpoint.read(path, {})[0]["history"]) == epochs_done
    whole = train(NET, x, Y, **SETTINGS, **settings)
    pfp.save(whole.network, tmp_path / "whole")
    for _ in ("resumed", "finished already"):
        resumed = train(NET, x, Y, checkpoint=path, **SETTINGS, **settings)
        pfp.save(resumed.network, tmp_path / "resumed")
        assert (tmp_path / "resumed").read_bytes() == (tmp_path / "whole").read_bytes()
        pd.testing.assert_frame_equal(resumed.history, whole.history, check_exact=True)


def test_version_1_resumes(tmp_path):
    assert len(checkpoint.read(VERSION_1, {})[0]["history"]) == 2
    resumed = train(NET, X, Y, checkpoint=shutil.copy(VERSION_1, tmp_path), **SETTINGS)
    pd.testing.assert_frame_equal(resumed.history, train(NET, X, Y, **SETTINGS).history, rtol=1e-4)


def test_version_1_resumes_with_the_defaults_that_it_had(tmp_path):
    stored = VERSION_1.with_name("training-v1-defaults.safetensors")  # of POINTS, after 4 epochs
    resumed = train(POINTS, X, Y, checkpoint=shutil.copy(stored, tmp_path))
    pd.testing.assert_frame_equal(resumed.history, train(POINTS, X, Y, epochs=10, make_bayesian=False).history)


def test_version_2_resumes_a_posterior_about_trained_weights(tmp_path):
    stored = VERSION_1.with_name("training-v2.safetensors")
    assert len(checkpoint.read(stored, {"about_weights": True})[0]["history"]) == 2
    resumed, whole = (train(POINTS, X, Y, checkpoint=at, **SETTINGS) for at in (shutil.copy(stored, tmp_path), None))
    pd.testing.assert_frame_equal(resumed.history, whole.history, rtol=1e-4)
    np.testing.assert_allclose(resumed.network[0].weight.mean, whole.network[0].weight.mean, atol=1e-5)


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"epochs": 5}, r"epochs \(4 then, 5 now\)"),
        ({"y": 1 - Y}, "in data"),
        ({"validation": (X, Y)}, "in validation"),
        ({"net": NET.rescale(2)}, "in network"),
        ({"net": NET.replace(2, layers.Dropout(0.5))}, "in network"),
    ],
)
def test_another_runs_checkpoint_is_refused_and_kept(tmp_path, change, message):
    path = Path(shutil.copy(VERSION_1, tmp_path))
    with pytest.raises(pfp.PfpError, match=message):
        train(**{"net": NET, "x": X, "y": Y, "checkpoint": path, **SETTINGS, **change})
    assert path.read_bytes() == VERSION_1.read_bytes()


def test_other_files_are_refused_and_kept(tmp_path):
    good, path = VERSION_1.read_bytes(), tmp_path / "run"
    pfp.save(NET, path)
    newer = good.replace(b'version\\": 1', b'version\\": 9')
    for content in (path.read_bytes(), b"", good[:-9], good[:-1] + bytes([good[-1] ^ 1]), newer):
        path.write_bytes(content)
        with pytest.raises(pfp.PfpError, match="newer format" if content is newer else "damaged|empty"):
            train(NET, X, Y, checkpoint=path, **SETTINGS)
        assert path.read_bytes() == content


def test_validation_changes_no_training():
    plain, validated = (train(NET, X, Y, validation=pair, **SETTINGS) for pair in (None, (X[:5], Y[:5])))
    pd.testing.assert_frame_equal(validated.history[plain.history.columns], plain.history, check_exact=True)
    assert list(validated.plot(Figure().subplots()).lines[-1].get_ydata()) == list(validated.history.validation_nll)


@pytest.mark.filterwarnings("ignore:Nothing is random")
def test_validation_scores_the_network_that_is_returned():
    x, y = X[:11] + 1, Y[:11]
    net = pfp.Network([layers.BatchNorm(np.ones(3))], (3,))
    result = train(net, X, Y, validation=(x, y), epochs=10, batch_size=8)
    logits, last = pfp.propagate(result.network, x).mean, result.history.iloc[-1]
    assert last.validation_nll == pytest.approx(-special.log_softmax(logits, 1)[range(11), y].mean(), rel=1e-5)
    assert last.validation_accuracy == pytest.approx((logits.argmax(1) == y).mean())


def test_the_kl_weight_rises_along_a_line():
    history = train(NET, X, Y, epochs=6, kl_warmup=4, kl_weight=2).history
    np.testing.assert_allclose((history.loss - history.nll) / history.kl, [0, 0.5, 1, 1.5, 2, 2], atol=1e-5)


HUGE = layers.Dense(np.eye(2) * 1e15)


@pytest.mark.parametrize("method", ["sampling", "pfp"])
@pytest.mark.parametrize(
    ("more", "scale", "rate", "message"),
    [
        ([layers.ReLU()], 1, 1e6, r"epoch 1: the weight of layer 0 \(Dense\)"),
        ([layers.Residual([layers.ReLU(), HUGE])], 1e25, 1e-3, r"output of layer \(1, 'body', 1\) \(Dense\)"),
        ([layers.GaussianHead(-200.0)], 1, 1e-3, r"loss overflowed after layer 1 \(GaussianHead\)"),
    ],
)
def test_a_diverging_run_names_the_layer(method, more, scale, rate, message):
    net = pfp.Network([DENSE if scale == 1 else layers.Dense(DENSE.weight.mean), *more], (3,))
    y = X[:, :2] if isinstance(net[-1], layers.GaussianHead) else Y
    with pytest.raises(pfp.PfpError, match=message):
        train(net, X * scale, y, method=method, epochs=10, learning_rate=rate, make_bayesian=False)


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"method": "exact"}, "'sampling', 'pfp'"),
        ({"prior": "normal"}, "'gaussian'"),
        ({"kl_warmup": 11, "epochs": 10}, "Lower kl_warmup"),
        ({"make_bayesian": "no"}, "True or False"),
        ({"validation": 0.1}, "pair"),
        ({"validation": (X, Y[1:])}, "validation data do not fit"),
    ],
)
def test_bad_settings_are_refused(change, message):
    with pytest.raises(pfp.PfpError, match=message):
        train(NET, X, Y, **change)
