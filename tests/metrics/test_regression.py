import numpy as np
import pandas as pd
import pytest
from sklearn.metrics import root_mean_squared_error

import pfplab as pfp


@pytest.mark.filterwarnings("ignore:Nothing is random")
def test_the_rmse_of_several_targets_is_that_of_scikit_learn():
    x, y = np.random.default_rng(0).normal(size=(2, 50, 2)) * [1, 100]
    net = pfp.Network([pfp.layers.GaussianHead(0.0)], (2,)).with_names(targets=["a", "b"])
    prediction = pfp.predict(pfp.propagate(net, x))
    for given in (y, pd.DataFrame(y[:, ::-1], columns=["b", "a"])):
        assert pfp.metrics.rmse(prediction, given) == pytest.approx(root_mean_squared_error(y, x))
