import numpy as np
import pandas as pd
import pytest

import pfplab as pfp
from pfplab import layers
from tests.support import random_dense

RNG = np.random.default_rng(0)
X = RNG.normal(size=(5, 3))
NET = pfp.Network([random_dense(RNG, 3, 2)], (3,)).with_names(classes=["a", "b"])
NETS = {
    "classes": NET,
    "labels": NET.with_layers([*NET, layers.BernoulliHead()]),
    "targets": NET.with_layers([*NET, layers.GaussianHead(0.0)]).with_names(targets=["a", "b"]),
}
for_each_kind = pytest.mark.parametrize("net", NETS.values(), ids=NETS)


@for_each_kind
def test_a_selection_is_the_prediction_of_those_examples(net):
    whole = pfp.predict(pfp.sample(net, X, n=8))
    for index in (3, np.int64(-1), slice(1, None, 2), X[:, 0] > 0, pd.Series(X[:, 0]) > 0, [4, 0, 4]):
        alone = pfp.predict(pfp.sample(net, X[index], n=8))
        pd.testing.assert_frame_equal(whole[index].table, alone.table, rtol=1e-9)
    assert len(whole[[]]) == len(whole[:0].table) == 0
    assert [len(one) for one in whole] == [1] * 5


@for_each_kind
def test_other_indices_are_refused(net):
    whole = pfp.predict(pfp.propagate(net, X))
    for index in (5, [True, False], (0, 1), "a", 0.5, None):
        with pytest.raises(pfp.PfpError, match="examples"):
            whole[index]
    with pytest.raises(pfp.PfpError, match="must hold real numbers"):
        pfp.predict(whole)
