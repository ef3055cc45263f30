"""A task is one module and one registration: the tools serve one that they have never seen."""

import runpy
import subprocess
from typing import ClassVar

import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy.special import comb, expit
from scipy.stats import binom

import pfplab as pfp
from pfplab.backend import Moments
from pfplab.layers.shapes.reshape import Reshaping
from pfplab.metrics.classes import as_labels
from pfplab.prediction.decisions import DecisionHead
from pfplab.prediction.fields import Field
from pfplab.prediction.rows import Metric
from pfplab.prediction.tasks import TASKS
from tests.support import random_dense


def test_a_task_of_counts_predicts_trains_compares_and_exports(monkeypatch, tmp_path):
    trials = 4
    counts = np.arange(trials + 1)

    class Binomial(Reshaping):
        """Makes the one output the logit of a success in each trial."""

        def output_shape(self, shape):
            return shape

    class Counts(pfp.Prediction):
        _metrics: ClassVar = pfp.Prediction._metrics | {
            "mae": Metric("Mean absolute error", lambda found, y: np.abs(found.expected - y).mean())
        }

        @property
        def expected(self):
            return self.probs @ counts

    class CountsHead(DecisionHead):
        name, marker, prediction, name_count = "counts", (Binomial(),), Counts, len(counts)
        fields: ClassVar = DecisionHead.fields | {"expected": Field("the expected number of successes")}

        @classmethod
        def find(cls, layers, shapes):
            return cls(layers[:-1], shapes[-1]) if layers and isinstance(layers[-1], Binomial) else None

        def decisions(self, ops, outputs):
            mean = outputs.mean * ops.constant(counts) + ops.constant(np.log(comb(trials, counts)))
            if outputs.var is None:
                return Moments(mean)
            cov = outputs.var[:, :, None] * ops.constant(np.outer(counts, counts))
            return Moments(mean, outputs.var * ops.constant(counts**2), cov)

        def targets(self, y, examples):
            return as_labels(y, examples, len(counts))

        def export_fields(self, ops, outputs):
            found = super().export_fields(ops, outputs)
            return found | {"expected": ops.sum(found["probs"] * ops.constant(counts), (1,))}

    monkeypatch.setitem(TASKS, "counts", CountsHead)

    rng = np.random.default_rng(0)
    x = rng.normal(size=(64, 3))
    y = rng.binomial(trials, expit(2 * x[:, 0]))
    start = pfp.Network([random_dense(rng, 3, 1), Binomial()], (3,)).rescale(0.1)
    assert start.head.name == "counts"

    trained = pfp.training.train(start, x, y, epochs=40, learning_rate=0.05, progress=False)
    net, losses = trained.network, trained.history["nll"]
    assert losses.iloc[-1] < 0.7 * losses.iloc[0]

    out, z = pfp.propagate(net, x), np.linspace(-8, 8, 401)
    exact = binom.pmf(counts, trials, expit(out.mean + out.std * z)[:, :, None])
    exact = np.average(exact, axis=1, weights=np.exp(-z * z / 2))
    passed, fast = pfp.predict(out), pfp.compile(net, strategy="pass")
    for found, tolerance in ((passed, 2e-3), (fast.predict(x), 2e-3), (pfp.predict(fast(x)), 2e-3)):
        assert type(found) is Counts
        assert_allclose(found.probs, exact, atol=tolerance)
    assert_allclose(pfp.predict(pfp.sample(net, x, n=2500)).expected, exact @ counts, atol=0.05)

    comparison = pfp.compare(net, x, y, n=512, latency=False, progress=False)
    assert comparison.verdict.trusted
    assert comparison.table.loc["mae", "PFP"] == pytest.approx(np.abs(passed.expected - y).mean(), rel=1e-3)
    assert "Mean absolute error" in str(comparison)
    assert len(comparison.plot().axes) == len(comparison.kinds) == 4

    folder = pfp.export(net, tmp_path / "counts", strategy="pass")
    subprocess.run("make -s selftest libpfp_model.so && ./selftest", shell=True, cwd=folder, check=True)
    exported = runpy.run_path(str(folder / "pfp_model.py"))["Model"](folder).predict(x)
    for name in CountsHead.fields:
        assert_allclose(exported[name], getattr(passed, name), rtol=1e-2, atol=1e-4)
    assert "the expected number of successes" in (folder / "README.md").read_text()
