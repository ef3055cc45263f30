import numpy as np
import pandas as pd
import pytest

import pfplab as pfp
from tests.support import random_dense

TABLE = pd.DataFrame(np.random.default_rng(0).normal(size=(12, 2)), columns=["u", "v"])


def saved(outputs):
    pfp.save(net := pfp.Network([random_dense(np.random.default_rng(0), 2, outputs)], (2,)), "net")
    return pfp.propagate(net, TABLE.to_numpy())


def test_binary_with_labels_as_text(run):
    expected = pfp.predict(saved(1), task="binary")
    TABLE.assign(state=np.where(TABLE.u > 0, "worn", "sound")).to_csv("data.csv", index=False)
    assert "--task" in run("compare", "net", "data.csv", "--target", "state").err
    assert "Accuracy" in run("compare", "net", "data.csv", "--target", "state", "--task", "binary", "--no-latency").out
    assert run("predict", "net", "data.csv", "--task", "binary", "--classes", "sound,worn").code == 0
    np.testing.assert_allclose(pd.read_csv("predictions.csv")[["p_sound", "p_worn"]], expected.probs, atol=1e-4)


def test_several_labels_in_several_columns(run):
    expected = pfp.predict(saved(2), task="multilabel")
    TABLE.assign(hot=1 * (TABLE.u > 0), wet=1 * (TABLE.v > 0)).to_csv("data.csv", index=False)
    TABLE.to_csv("inputs.csv", index=False)
    done = run("compare", "net", "data.csv", "--target", "hot,wet", "--task", "multilabel", "--no-latency")
    assert f"{pfp.metrics.nll(expected, TABLE.to_numpy() > 0):.3f}"[:-1] in done.out
    assert run("predict", "net", "inputs.csv", "--task", "multilabel", "--classes", "hot,wet").code == 0
    written = pd.read_csv("predictions.csv", keep_default_na=False)
    assert ["wet" in labels for labels in written["labels"]] == (expected.labels[:, 1] == 1).tolist()


@pytest.mark.parametrize(("meaning", "variance"), [("log_std", 0.25), ("log_var", 0.5), ("aleatoric", 0.5)])
def test_noise_names_the_meaning_of_the_second_output(run, meaning, variance):
    pfp.save(pfp.Network([pfp.layers.Dense(np.zeros((2, 2)), pfp.Gaussian([0, np.log(0.5)], [1, 0]))], (2,)), "net")
    TABLE.to_csv("inputs.csv", index=False)
    assert run("predict", "net", "inputs.csv", "--task", "regression", "--noise", meaning).code == 0
    np.testing.assert_allclose(pd.read_csv("predictions.csv")["aleatoric_std"] ** 2, variance, rtol=1e-4)


def test_regression_with_its_noise(run):
    out = saved(1)
    TABLE.to_csv("inputs.csv", index=False)
    assert run("predict", "net", "inputs.csv", "--task", "regression", "--noise", 0.5).code == 0
    expected = pfp.predict(out, noise=0.5).table
    assert pd.read_csv("predictions.csv")[expected.columns].to_numpy() == pytest.approx(expected.to_numpy(), rel=1e-4)
    assert "Cannot read --noise" in run("predict", "net", "inputs.csv", "--task", "regression", "--noise", "x").err


@pytest.mark.long
def test_segmentation_reads_masks_and_writes_maps(run):
    x = np.random.default_rng(0).normal(size=(12, 1, 4, 5))
    pfp.save(net := pfp.Network([pfp.layers.Conv2d(pfp.Gaussian(np.ones((1, 1, 1, 1)), 0.1))], x.shape[1:]), "net")
    np.savez("data.npz", x=x, y=x[:, 0] > 0)
    done = run("compare", "net", "data.npz", "--target", "y", "--task", "segmentation", "--no-latency")
    assert "Mean IoU" in done.out and "maps.png" in done.out
    for out in ("maps.npz", "table.csv"):
        assert run("predict", "net", "data.npz:x", "--task", "segmentation", "--out", out).code == 0
    expected = pfp.predict(pfp.propagate(net, x), task="segmentation")
    np.testing.assert_allclose(np.load("maps.npz")["probs"], expected.probs, atol=1e-2)
    np.testing.assert_allclose(pd.read_csv("table.csv")["share_1"], (x > 0).mean((1, 2, 3)))
