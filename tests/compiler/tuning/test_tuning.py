"""Real searches. Where a verdict matters, the kernels still run but a made-up clock times them."""

import hashlib
import itertools
import json
import math
import os
import pickle
import shutil
import subprocess
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest

import pfplab as pfp
from pfplab.backend import Window
from pfplab.compiler.codegen.build import _lower, build, scheduled_module
from pfplab.compiler.lowering import lower_moments
from pfplab.compiler.options import Options
from pfplab.compiler.plan import records
from pfplab.compiler.plan.contractions import Contraction
from pfplab.compiler.plan.program import KernelCall, Program
from pfplab.compiler.plan.records import Trial
from pfplab.compiler.target import SSE, Cpu
from pfplab.compiler.tuning.runner import LocalRunner
from pfplab.compiler.tuning.space import Space
from pfplab.compiler.tuning.tuner import tune_on
from pfplab.compiler.tuning.workload import Workload
from pfplab.errors import UnavailableError
from pfplab.results.timing import time_calls
from tests.support import assert_within_tolerance, random_conv, random_dense, run_python

RNG = np.random.default_rng(0)
NET = pfp.Network([random_conv(RNG, (11, 2, 3, 3))], (2, 6, 8))
X = RNG.normal(size=(3, *NET.input_shape)).astype(np.float32)
VERSION_1 = Path(__file__).parents[2] / "stored" / "tuning-v1.jsonl"


@pytest.fixture(autouse=True)
def empty_cache(tmp_path, monkeypatch):
    monkeypatch.setenv("PFPLAB_CACHE", str(tmp_path))


class Rigged(LocalRunner):
    """The default takes a millisecond and the others take `factors` of that, until `stop` ends the run."""

    def __init__(self, factors, loads, stop=KeyboardInterrupt, spoil=False):
        self.factors, self.loads, self.stop, self.spoil = itertools.cycle(factors), loads, stop, spoil

    def load(self, program, workspace):
        if not program.traces:
            super().load(program, workspace)
            return lambda calls: calls * 1e-3
        self.loads -= 1
        if self.loads < 0:
            raise self.stop
        if not self.spoil:
            super().load(program, workspace)
        return lambda calls: calls * 1e-3 * next(self.factors)


def tune_rigged(*args, net=NET, **kwargs):
    return tune_on(Rigged(*args, **kwargs), net, "output", "float32", 600, 0, False)


def kernels_of(net, options):
    calls = lower_moments(net, "output", options)[0].calls
    return [k for call in calls for k in (call.kernel, *call.batched[:1]) if isinstance(k, Contraction)]


def test_a_search_on_the_real_clock_keeps_the_results(capsys):
    result = pfp.tune(NET, 0.5)
    assert "Tuning" in capsys.readouterr().err
    assert result.new_trials == result.kernels.trials.sum() > 0
    assert not result.interrupted
    assert not result.kernels.wrong.any()
    assert (result.kernels.dropna()[["default_us", "best_us"]] > 0).all(axis=None)
    assert "Conv2d" in repr(result)
    assert "<table" in result._repr_html_()
    assert len(result.plot().patches) == 2 * len(result.kernels)
    assert_within_tolerance(pfp.compile(NET)(X), pfp.propagate(NET, X))


def test_compile_uses_a_faster_schedule_and_loads_it_without_tvm(tmp_path):
    before = pfp.compile(NET)
    result = tune_rigged([0.5], loads=1)
    (row,) = result.kernels[result.kernels.adopted].itertuples()
    assert (row.default_us, row.best_us, row.trials) == pytest.approx((1000, 500, 1))
    fast = pfp.compile(NET)
    assert fast.tir() != before.tir() == pfp.compile(NET, tuned=False).tir()
    assert len(list(tmp_path.glob("kernels/*"))) == 2
    assert not pfp.compile(NET, schedule=pfp.Schedule(unroll=False))._program.traces
    assert_within_tolerance(fast(X), pfp.propagate(NET, X))
    pfp.save(NET, tmp_path / "net.safetensors")
    printed = run_python(f"""
import sys, pfplab as pfp
print(len(pfp.compile(pfp.load({str(tmp_path / "net.safetensors")!r}))._program.traces), "tvm" in sys.modules)
""")
    assert printed == "1 False"


@pytest.mark.parametrize("factors", [[1.2], [0.99], [0.5, 0.5, 1.5], [0.5] * 5 + [1.0] * 41])
def test_a_slower_equal_noisy_or_lucky_schedule_is_not_adopted(factors):
    result = tune_rigged(factors, loads=1)
    assert result.new_trials == 1
    assert not result.kernels.adopted.any()


def test_a_wrong_schedule_is_not_adopted_however_fast():
    result = tune_rigged([0.1], loads=2, spoil=True)
    assert result.kernels.wrong.sum() == 2
    assert not result.kernels.adopted.any()


def test_an_adopted_schedule_that_turns_out_wrong_is_dropped():
    assert tune_rigged([0.5], loads=1).kernels.adopted.any()
    assert not tune_rigged([0.5], loads=2, spoil=True).kernels.adopted.any()


def test_a_run_carries_on_after_ctrl_c_a_lost_runner_and_a_torn_file(tmp_path):
    def traces():
        return sorted((path.name, t.trace) for path in tmp_path.glob("tuning/*") for t in records.read(path))

    result = tune_rigged([1.0], loads=2)
    assert result.interrupted
    assert "Interrupted" in repr(result)
    first = traces()
    for path in tmp_path.glob("tuning/*"):
        path.write_bytes(path.read_bytes() + path.read_bytes()[:50])
    with pytest.raises(UnavailableError):
        tune_rigged([1.0], loads=2, stop=UnavailableError)
    assert set(first) < set(traces())
    assert len(set(traces())) == len(traces()) == pfp.tune(NET, 0).kernels.trials.sum() == 4


def test_a_small_space_ends_the_search_early():
    result = tune_rigged([1.0], loads=math.inf, net=pfp.Network([random_conv(RNG, (1, 1, 1, 1))], (1, 1, 1)))
    assert result.new_trials > 0
    assert not result.interrupted


def test_a_network_without_kernels_has_nothing_to_tune():
    assert "no dense or convolution" in repr(pfp.tune(pfp.Network([pfp.layers.ReLU()], (3,))))


@pytest.mark.parametrize(
    ("layer", "shape", "precision"),
    [
        (random_conv(RNG, (18, 3, 2, 3), stride=(2, 1), dilation=(1, 2), groups=2), (6, 7, 8), "float64"),
        (random_conv(RNG, (9, 1, 3, 3), groups=9), (9, 6, 6), "float32"),
        (random_dense(RNG, 12, 20), (12,), "float32"),
        (random_dense(RNG, 12, 20), (12,), "float16"),
    ],
    ids=["grouped", "depthwise", "dense", "half"],
)
def test_drawn_schedules_match_the_reference_and_need_no_runtime(layer, shape, precision):
    options, net = Options(precision), pfp.Network([pfp.layers.ReLU(), layer], shape)
    program, traces = lower_moments(net, "output", options)[0], {}
    for kernel in kernels_of(net, options):
        space, tried = Space(kernel, options, seed=0), []
        while len(tried) < 6 and (trace := space.propose(tried, tried[:1])):
            tried.append(trace)
        assert Workload(kernel, options, LocalRunner()).load(tried[-1])
        traces[kernel] = tried[-1]
    assert "TVMBackend" not in build(replace(program, traces=tuple(traces.items()))).inspect_source("ll")


def test_results_are_keyed_by_workload_target_and_tvm_version(monkeypatch):
    kernel, options = kernels_of(NET, Options())[0], Options()
    paths = {
        records.path_of(kernel, options),
        records.path_of(replace(kernel, depth=7), options),
        records.path_of(kernel, Options("float64")),
        records.path_of(kernel, Options(target=Cpu(16, 32, "cortex-a72"))),
    }
    monkeypatch.setattr(records, "_versions", records._versions.__wrapped__)
    monkeypatch.setattr("importlib.metadata.version", lambda name: "99")
    assert len({*paths, records.path_of(kernel, options)}) == 5


def test_version_1_is_read():
    faster, wrong = trials = records.read(VERSION_1)
    assert (faster.ratio, wrong) == (0.5, Trial("[[],[]]"))
    assert "SamplePerfectTile" in faster.trace
    assert records.adopted(trials) == faster


@pytest.mark.parametrize(
    ("old", "new"), [(b"2e-06", b"1e-06"), (b'"version": 1', b'"version": 2'), (b"{", b"\xff\0"), (b"{", b"3\n[")]
)
def test_a_damaged_line_costs_only_itself(tmp_path, old, new):
    (tmp_path / VERSION_1.name).write_bytes(VERSION_1.read_bytes().replace(old, new, 1))
    assert records.read(tmp_path / VERSION_1.name) == records.read(VERSION_1)[1:]


def test_a_cache_that_cannot_be_written_is_named(tmp_path):
    (tmp_path / "tuning").touch()
    with pytest.raises(pfp.PfpError, match="PFPLAB_CACHE"):
        tune_rigged([1.0], loads=1)


@pytest.mark.parametrize(
    "bad", [{"seconds": -1}, {"seconds": math.nan}, {"covariance": "all"}, {"dtype": "int8"}, {"seed": 0.5}]
)
def test_bad_arguments_are_named(bad):
    with pytest.raises(pfp.PfpError, match=next(iter(bad))):
        pfp.tune(NET, **bad)


def test_the_trials_of_the_first_release_still_apply(tmp_path, monkeypatch):
    shutil.copytree(VERSION_1.with_name("tuning-v1-sse"), tmp_path / "tuning")
    monkeypatch.setattr(records, "_versions", lambda: ("0.27.0.post1", records._GENERATOR))
    program, _ = lower_moments(NET, "output", Options(target=SSE, tuned=True))
    assert len(program.traces) == 1
    assert scheduled_module(program).script() != scheduled_module(replace(program, traces=())).script()


def test_the_kernels_are_those_that_stored_trials_were_measured_with():
    """If their code changes, change `records._GENERATOR` too. A new TVM needs only a new digest here."""
    sizes = {"rows": 1, "height": 2, "width": 4, "outer": 1, "vectors": 2, "lanes": 4, "terms": (1, 2), "depth": 3}
    layout = {"tile": (1, 1, 2, 2), "groups_in_lanes": False, "packed": True, "half": False}
    plain = Contraction(window=Window((2, 2)), input_size=(3, 5), **sizes, **layout)
    code = ""
    for kernel in (plain, replace(plain, joint=True, squares=True), replace(plain, half=True, slides=True)):
        program = Program(Options(target=SSE), {}, {}, 1, ((KernelCall(kernel, (), "", ()),),), 0, 0)
        code += _lower(scheduled_module(program))["pfp_contraction_0"].script()
    assert hashlib.sha256(code.encode()).hexdigest()[:16] == "d2385c4259106eba"


@pytest.fixture
def tuned_classifier():
    """A classifier with an adopted schedule."""
    net = pfp.Network([*NET, pfp.layers.Flatten(), random_dense(np.random.default_rng(0), 264, 3)], NET.input_shape)
    tune_rigged([0.5], loads=2, net=net)
    assert pfp.compile(net, "output").tuned
    return net


def test_a_model_says_whether_it_is_tuned():
    before = pfp.compile(NET)
    tune_rigged([0.5], loads=1)
    assert (before.tuned, pfp.compile(NET).tuned, pfp.compile(NET, tuned=False).tuned) == (False, True, False)
    assert not pickle.loads(pickle.dumps(pfp.compile(NET, tuned=False))).tuned
    assert not pfp.profile(before, seconds=0).tuned
    assert "gain of tuning" in repr(pfp.profile(NET, seconds=0))


def test_an_ablation_credits_no_switch_with_the_gain_of_tuning(monkeypatch):
    tune_rigged([0.5], loads=1)
    models = []
    monkeypatch.setattr(
        "pfplab.analysis.speed.ablating.compile", lambda *a, **k: models.append(pfp.compile(*a, **k)) or models[-1]
    )
    pfp.ablation(NET, studies="moments", batch_sizes=1, seconds=0)
    assert [model.tuned for model in models] == [False, False]


def test_a_benchmark_says_that_only_the_pass_is_tuned(tmp_path):
    settings = {"batch_sizes": 1, "methods": "twin", "seconds": 0, "peak": False}
    tune_rigged([0.5], loads=1)
    for tuned in (True, False):
        pfp.benchmark(NET, tuned=tuned, **settings).save(tmp_path / "bench.json")
        content, result = json.loads((tmp_path / "bench.json").read_text()), pfp.Benchmark.load(tmp_path / "bench.json")
        assert (content["version"], "tuned" in content, result.tuned) == (1, tuned, tuned)
        for shown in (repr(result), result._repr_html_(), result.plot().axes[0].get_title("right")):
            assert ("tuned" in shown) == tuned


def test_a_frontier_names_the_tuned_methods(tuned_classifier, monkeypatch):
    monkeypatch.setattr(
        "pfplab.analysis.tradeoff.search.time_calls", lambda calls, seconds: time_calls(calls, seconds=0)
    )
    x = np.random.default_rng(0).normal(size=(40, *NET.input_shape))
    settings = {"n": 64, "covariances": "output", "hybrids": {}, "draws": (2, 4), "runs": 1, "progress": False}
    for tuned in (True, False):
        result = pfp.frontier(tuned_classifier, x, tuned=tuned, **settings)
        assert result.tuned == ("output",) * tuned
        for shown in (repr(result), result._repr_html_()):
            assert ("tuned kernels, and the samplers do not: output" in shown) == tuned


@pytest.mark.skipif(
    not ((shutil.which("make") and shutil.which("cc")) or os.environ.get("CI")), reason="needs make and cc"
)
def test_an_export_has_the_tuned_kernels_and_says_so(tmp_path):
    before = pfp.export(NET, tmp_path / "before")
    tune_rigged([0.5], loads=1)
    tuned, plain = pfp.export(NET, tmp_path / "tuned"), pfp.export(NET, tmp_path / "plain", tuned=False)
    assert (tuned / "pass.o").read_bytes() != (before / "pass.o").read_bytes() == (plain / "pass.o").read_bytes()
    assert (tuned / "twin.o").read_bytes() == (before / "twin.o").read_bytes()
    assert [json.loads((folder / "model.json").read_text())["tuned"] for folder in (tuned, plain)] == [True, False]
    subprocess.run("make selftest bench && ./selftest && ./bench 0 1 > bench.json", shell=True, cwd=tuned, check=True)
    assert pfp.Benchmark.load(tuned / "bench.json").tuned
