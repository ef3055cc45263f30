import numpy as np
import pytest

import pfplab as pfp
from pfplab.compiler.tuning.runner import LocalRunner
from tests.support import random_dense


@pytest.fixture(autouse=True)
def model(tmp_path, monkeypatch):
    monkeypatch.setenv("PFPLAB_CACHE", str(tmp_path))
    pfp.save(pfp.Network([random_dense(np.random.default_rng(0), 6, 9)], (6,)), tmp_path / "net.safetensors")


def test_tune_prints_the_kernels_and_stores_the_trials(run, tmp_path):
    done = run("tune", "net.safetensors", "--seconds", 0.01)
    assert done.code == 0
    assert "0 Dense" in done.out
    assert "New trials: 1." in done.out
    assert pfp.tune(pfp.load(tmp_path / "net.safetensors"), 0).kernels.trials.sum() == 1


def test_ctrl_c_prints_the_result_so_far(run, monkeypatch):
    def interrupt(*_):
        raise KeyboardInterrupt

    monkeypatch.setattr(LocalRunner, "load", interrupt)
    done = run("tune", "net.safetensors")
    assert done.code == 130
    assert "tune again" in done.out


def test_a_negative_budget_is_refused(run):
    done = run("tune", "mlp", "--seconds", -1)
    assert done.code == 1
    assert "seconds must be at least 0" in done.err
