import numpy as np
import pandas as pd

import pfplab as pfp
from tests.support import small_cnn


def test_own_files_are_predicted_and_compared(run):
    x, y = (part[:20] for part in pfp.datasets.load("mnist"))
    np.savez("own.npz", x=x * 255, y=y)
    assert "--divide-by" in run("predict", "mlp", "own.npz").err
    assert run("predict", "mlp", "own.npz", "--divide-by", 255).err == ""
    expected = pfp.predict(pfp.propagate(pfp.load("mlp"), x)).probs
    np.testing.assert_allclose(pd.read_csv("predictions.csv").filter(like="p_"), expected, atol=1e-4)
    assert "would overwrite" in run("predict", "mlp", "own.npz", "--out", "own.npz").err
    assert "Accuracy" in run("compare", "mlp", "own.npz", "--divide-by", 255, "--draws", 5).out


def test_a_regressor_gets_intervals_and_names_stay_text(run, tmp_path):
    layers = [pfp.layers.Dense(pfp.Gaussian([[2.0]], 1.0)), pfp.layers.GaussianHead(log_var=0.0)]
    pfp.save(pfp.Network(layers, (1,)), "line")
    (tmp_path / "t.csv").write_text("name;x;y\n=A1;0,75;1\nb;0;0\n")
    assert run("predict", "line", "t.csv", "--ignore", "y").code == 0
    table = pd.read_csv("predictions.csv")
    assert table["input"].tolist() == ["'=A1", "b"]
    np.testing.assert_allclose(table[["mean", "std", "high_95"]], [[1.5, 1.25, 3.95], [0, 1, 1.96]], atol=1e-3)
    assert "RMSE" in run("compare", "line", "t.csv", "--target", "y", "--draws", 5).out


def test_the_strategy_reaches_predict_and_export(run, tmp_path):
    x = np.random.default_rng(0).normal(size=(4, 2, 6, 5))
    pfp.save(net := small_cnn(), "net")
    np.save("x.npy", x)
    for flags, options in (
        (["--strategy", "pass"], {"strategy": "pass"}),
        (["--draws", 8], {"strategy": "draws", "n": 8}),
    ):
        assert run("predict", "net", "x.npy", *flags).code == 0
        expected = pfp.compile(net, **options).predict(x).probs
        np.testing.assert_allclose(pd.read_csv("predictions.csv").filter(like="p_"), expected, atol=1e-6)
    assert "a hybrid with 64 fixed draws" in run("export", "net", "--out", "folder", "--strategy", "hybrid").out
