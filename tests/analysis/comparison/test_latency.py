"""The budget for timing, by a clock that only the calls move, and comparing without it."""

import dataclasses

import numpy as np
import pytest

import pfplab as pfp
from pfplab import layers
from pfplab.analysis.comparison import latency
from pfplab.results import progress, timing
from tests.support import random_dense

RNG = np.random.default_rng(0)
X = RNG.normal(size=(40, 4))
NETS = {
    "classifier": pfp.Network([random_dense(RNG, 4, 3)], (4,)),
    "regressor": pfp.Network([random_dense(RNG, 4, 1), layers.GaussianHead(0.0)], (4,)),
}


class Machine:
    """Stands for a compiled model and its sampler, which keeps the weights that it has drawn."""

    net = NETS["classifier"]

    def __init__(self, monkeypatch, of_pass, of_draw, of_weights, of_call=0):
        self.now, self.kept, self.predicts = 0.0, 0, False
        self.of_pass, self.of_draw, self.of_weights, self.of_call = of_pass, of_draw, of_weights, of_call
        monkeypatch.setattr(latency, "predict", lambda result: result)
        for module in (latency, timing):
            monkeypatch.setattr(module, "perf_counter", lambda: self.now)

    def __call__(self, x):
        self.now += self.of_pass

    def predict(self, x):
        self.predicts = True
        self(x)

    def sample(self, x, n, seed, progress):
        self.now += self.of_call + n * self.of_draw + max(n - self.kept, 0) * self.of_weights
        self.kept = max(n, self.kept)


@pytest.mark.parametrize("of_pass", [1e-5, 1e-3, 0.03, 0.3, 1.5])
@pytest.mark.parametrize("weights_over_draw", [0, 10])
@pytest.mark.parametrize("n", [64, 100_000])
def test_any_network_is_timed_rightly_within_the_budget(monkeypatch, of_pass, weights_over_draw, n):
    of_draw = of_pass / 15
    machine = Machine(monkeypatch, of_pass, of_draw, weights_over_draw * of_draw)
    found = latency.measure_latency(machine, machine.sample, X, n, 16, 0)
    assert machine.now <= 3
    assert found.by_method["PFP"] == pytest.approx([of_pass] * 3)
    assert found.by_method["Sampling"] == pytest.approx([n * of_draw] * 3)
    assert found.equal == pytest.approx([16 * of_draw] * 3)
    assert (found.timed_draws == n) == (n * of_draw <= 0.1)
    assert machine.predicts == (of_pass < 0.02)


def test_calls_beyond_the_budget_are_not_repeated(monkeypatch):
    machine = Machine(monkeypatch, of_pass=60, of_draw=2, of_weights=5)
    found = latency.measure_latency(machine, machine.sample, X, 100, 10, 0)
    assert machine.now == 60 + (5 + 2) + 2
    assert (found.by_method["Sampling"].median, found.equal.median, found.timed_draws) == (200, 20, 1)


def test_both_methods_predict_pixels_in_the_same_way(monkeypatch):
    machine = Machine(monkeypatch, of_pass=1e-3, of_draw=1e-4, of_weights=0)
    machine.net = pfp.Network([layers.SegmentationHead()], (2, 4))
    latency.measure_latency(machine, machine.sample, X, 64, 16, 0)
    assert not machine.predicts


def test_a_slow_pass_does_not_make_the_draws_seem_slow(monkeypatch):
    machine = Machine(monkeypatch, of_pass=5, of_draw=0.001, of_weights=0, of_call=0.005)
    found = latency.measure_latency(machine, machine.sample, X, 1000, 10, 0)
    assert found.by_method["Sampling"].median == pytest.approx(1, rel=0.1)


def test_a_scaled_time_is_marked():
    found = pfp.compare(NETS["classifier"], X, n=40)
    whole, scaled = (repr(dataclasses.replace(found, timed_draws=timed)) for timed in (40, 1))
    assert "all 40 draws." in whole and "time estimated" not in whole
    assert "all 40 draws, scaled up from 1." in scaled and "time estimated" in scaled


@pytest.mark.parametrize("net", NETS.values(), ids=NETS)
def test_without_latency_nothing_is_timed_and_all_else_stays(monkeypatch, net):
    timed = pfp.compare(net, X, n=40)
    monkeypatch.delattr(latency, "perf_counter")
    found = pfp.compare(net, X, n=40, latency=False)
    assert (found.latency, found.equal_latency, found.verdict) == ({}, None, timed.verdict)
    assert found.table.equals(timed.table.drop("latency_ms"))
    for shown in (repr(found), found.summary(), found._repr_html_()):
        assert "was not timed" in shown and "(ms)" not in shown and "s time" not in shown
    assert (*found.kinds, "speed") == timed.kinds
    assert len(found.plot().axes) == len(found.kinds)
    with pytest.raises(pfp.PfpError, match="latency=True"):
        found.plot("speed")


@pytest.mark.parametrize("net", NETS.values(), ids=NETS)
@pytest.mark.parametrize("shown", [True, False])
def test_every_phase_shows_its_progress(monkeypatch, net, shown):
    phases = []

    def progress_bar(description, *arguments, real=progress.progress_bar, **options):
        phases.append(description)
        return real(description, *arguments, **options)

    monkeypatch.setattr(progress, "progress_bar", progress_bar)
    monkeypatch.setattr("pfplab.sampling.draws.progress_bar", progress_bar)
    pfp.compare(net, X, n=4, progress=shown)
    assert phases == ["Compiling", "Propagating", "Sampling", "Scoring", "Timing"] * shown
