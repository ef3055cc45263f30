import numpy as np
import pandas as pd

import pfplab as pfp
from tests.support import small_cnn


def test_the_saved_model_is_adapted_and_other_commands_use_it(run):
    x = np.random.default_rng(0).normal(0.1, 0.8, (8, 2, 6, 5)).astype(np.float32)
    pfp.save(small_cnn(), "net")
    np.save("x.npy", x)
    expected = pfp.adapt(small_cnn(), x, n=16, seed=2)
    assert str(expected.adaptation) in run("adapt", "net", "x.npy", "--draws", 16, "--seed", 2).out
    assert run("predict", "adapted.safetensors", "x.npy").code == 0
    probs = pfp.compile(expected).predict(x).probs
    np.testing.assert_allclose(pd.read_csv("predictions.csv").filter(like="p_"), probs, atol=1e-3)
    assert "would overwrite" in run("adapt", "net", "x.npy", "--out", "net").err
