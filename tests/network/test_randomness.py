import numpy as np
import pytest

import pfplab as pfp
from pfplab import layers
from pfplab.errors import NothingRandomWarning
from pfplab.importers.report import with_report

pytestmark = pytest.mark.filterwarnings("error::UserWarning")

X = np.ones((1, 2), np.float32)
CERTAIN = pfp.Network([layers.Dense([[1.0, 2.0], [3.0, -4.0]])], (2,))
DROPOUT = CERTAIN.with_layers([layers.Dropout(0.5), *CERTAIN])
RUNS = {
    "propagate": lambda net: pfp.predict(pfp.propagate(net, X)),
    "sample": lambda net: pfp.predict(pfp.sample(net, X, n=2)),
    "hybrid": lambda net: pfp.predict(pfp.hybrid(net, X, 1, n=2)),
    "call": lambda net: pfp.predict(pfp.compile(net)(X)),
    "predict": lambda net: pfp.compile(net).predict(X),
    "regressor": lambda net: pfp.compile(net.with_layers([*net, layers.GaussianHead(0.0)])).predict(X),
}


@pytest.mark.parametrize("run", RUNS.values(), ids=RUNS)
def test_a_network_with_nothing_random_says_so_once_at_the_user_s_line(run):
    with pytest.warns(NothingRandomWarning, match="dropout=True") as caught:
        run(CERTAIN)
    assert [warning.filename for warning in caught] == [__file__]


def test_there_is_no_warning_where_something_may_be_random_or_no_uncertainty_is_asked_for():
    assert pfp.predict(pfp.propagate(DROPOUT, X)).mutual_information.all()
    assert pfp.compile(CERTAIN).predict(pfp.Gaussian(X, 1.0)).mutual_information.all()
    assert not pfp.propagate(CERTAIN, X).var.any()
    assert pfp.predict(pfp.compile_twin(CERTAIN)(X)[None]).labels.tolist() == [0]


def test_a_scale_of_zero_leaves_dropout_on():
    np.testing.assert_array_equal(pfp.propagate(DROPOUT.rescale(0), X).var, [[5, 25]])


def test_the_import_s_warning_is_not_repeated_once_something_is_random():
    net = with_report(CERTAIN, {}, convention="deterministic", warnings=["So nothing is random.", "A bias is missing."])
    changed = net.with_layers(DROPOUT.layers)
    assert changed.report == net.report
    assert len(net.report.warnings_about(net)) == 2
    assert changed.report.warnings_about(changed) == ["From the import: A bias is missing."]
