import numpy as np
import pandas as pd

import pfplab as pfp


def test_own_files_are_predicted_and_compared(run):
    x, y = (part[:20] for part in pfp.datasets.load("mnist"))
    np.savez("own.npz", x=x * 255, y=y)
    assert "--divide-by" in run("predict", "mlp", "own.npz").err
    assert run("predict", "mlp", "own.npz", "--divide-by", 255).err == ""
    expected = pfp.predict(pfp.propagate(pfp.load("mlp"), x)).probs
    np.testing.assert_allclose(pd.read_csv("predictions.csv").filter(like="p_"), expected, atol=1e-4)
    assert "would overwrite" in run("predict", "mlp", "own.npz", "--out", "own.npz").err
    assert "Accuracy" in run("compare", "mlp", "own.npz", "--divide-by", 255, "--draws", 5).out
