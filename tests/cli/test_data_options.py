import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose

import pfplab as pfp
from pfplab.importers.report import with_report
from tests.support import random_dense

TABLE = pd.DataFrame(np.random.default_rng(0).normal(size=(12, 4)), columns=["u", "v", "=hot", "wet"])
X = TABLE[["u", "v"]].to_numpy()
NET = pfp.Network([random_dense(np.random.default_rng(0), 2, 2)], (2,))
REGRESSOR = pfp.Network([*NET.layers, pfp.layers.GaussianHead(0.0)], (2,))


@pytest.fixture
def compared(run, monkeypatch):
    """The arguments that ``pfplab compare`` hands to `pfplab.compare`."""

    def stop(net, x, y, unfamiliar, **_):
        found.update(net=net, x=x, y=y, unfamiliar=unfamiliar)
        raise SystemExit(0)

    def compared(*arguments):
        done = run("compare", *arguments)
        assert done.code == 0, done.err
        return found

    found = {}
    monkeypatch.setattr(pfp, "compare", stop)
    return compared


def test_predict_reads_and_writes_by_name(run):
    pfp.save(NET.with_names(features=["u", "v"], classes=["=A1", "-1"]), "net")
    TABLE.iloc[:, ::-1].assign(species="unknown").to_csv("t.csv", index=False)
    assert "'wet', '=hot'" in run("predict", "net", "t.csv").err
    expected, written = pfp.predict(pfp.propagate(NET, X)), pd.read_csv("predictions.csv")
    assert_allclose(written[["p_=A1", "p_-1"]], expected.probs, atol=1e-4)
    assert written["label"].tolist() == [("'=A1", "-1")[label] for label in expected.labels]
    assert "contradicts" in run("predict", "net", "t.csv", "--classes=-1,=A1").err
    assert "renames" in run("predict", "net", "t.csv", "--classes", "a,b").err
    assert_allclose(pd.read_csv("predictions.csv")[["p_a", "p_b"]], expected.probs, atol=1e-4)
    TABLE.drop(columns="v").to_csv("t.csv", index=False)
    for command in ("predict", "adapt", "compare"):
        assert "lacks the network's column 'v'" in run(command, "net", "t.csv").err


def test_targets_are_read_and_written_by_name(run, compared):
    pfp.save(REGRESSOR.with_names(features=["u", "v"], targets=["=hot", "wet"]), "net")
    TABLE.iloc[:, ::-1].to_csv("t.csv", index=False)
    assert_allclose(compared("net", "t.csv", "--target", "wet,=hot")["y"], TABLE[["=hot", "wet"]])
    assert run("predict", "net", "t.csv").code == 0
    assert_allclose(pd.read_csv("predictions.csv")[["mean_=hot", "mean_wet"]], pfp.propagate(NET, X).mean, atol=1e-4)


def test_unfamiliar_inputs_follow_the_header_of_the_familiar_ones(run, compared):
    pfp.save(NET, "net")
    TABLE[["u", "v"]].assign(y=[1, 2] * 6).to_csv("t.csv", index=False)
    TABLE[["wet", "v", "u"]].to_csv("other.csv", index=False)
    found = compared("net", "t.csv", "--target", "y", "--classes", "2,1", "--unfamiliar", "other.csv")
    assert_allclose(found["unfamiliar"], X, rtol=1e-6)
    assert found["y"].tolist() == [1, 0] * 6
    TABLE[["wet", "u"]].to_csv("other.csv", index=False)
    assert "column 'v'" in run("compare", "net", "t.csv", "--target", "y", "--unfamiliar", "other.csv").err


def test_a_changed_model_keeps_its_names_and_its_imports_warnings(run, compared):
    net = with_report(NET, {}, convention="deterministic", warnings=["Dropout was left out."])
    pfp.save(net.with_names(features=["u", "v"], classes=["wet", "=hot"]), "net")
    TABLE.assign(**{name: 1 * (TABLE[name] > 0) for name in ("=hot", "wet")}).to_csv("t.csv", index=False)
    found = compared("net", "t.csv", "--normalize", "0,2", "--task", "multilabel", "--target", "=hot,wet")
    assert found["y"].tolist() == (TABLE[["wet", "=hot"]] > 0).to_numpy().tolist()
    assert found["net"].report.warnings == net.report.warnings
    assert "Dropout was left out." in run("predict", "net", "t.csv").err
