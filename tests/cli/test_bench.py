from pathlib import Path

import numpy as np
import pytest

import pfplab as pfp
from pfplab import layers
from tests.support import random_gaussian


def test_bench_writes_what_it_prints(run):
    dense = layers.Dense(random_gaussian(np.random.default_rng(0), (3, 4)))
    pfp.save(pfp.Network([dense], (4,)), "tiny.safetensors")
    options = ["--methods", "twin,sampling", "--batch-sizes", "2, 1", "--draws", 5, "--seconds", 0]
    done = run("bench", Path("tiny.safetensors").resolve(), *options, "--profile", "--ablation")
    assert done.code == 0
    result = pfp.Benchmark.load("pfplab-bench/bench.json")
    assert (result.model, result.threads, result.versions["pfplab"]) == ("tiny.safetensors", 1, pfp.__version__)
    assert list(result.table["method"]) == ["pfp", "twin", "sampling"] * 2
    assert result.table["fraction_of_peak"].notna().all()
    assert set(result.ablation.table["study"]) == {"dense", "moments", "loops"}
    assert all(repr(part) in done.out for part in (result, result.profile, result.ablation))
    assert {path.stem for path in Path("pfplab-bench").glob("*.png")} == {"latency", "profile", "ablation"}


@pytest.mark.parametrize(
    ("option", "value", "message"),
    [
        ("--batch-sizes", "1,x", "--batch-sizes takes"),
        ("--draws", "1,000", "--draws takes"),
        ("--methods", "jax", "pyro"),
    ],
)
def test_bad_option_is_one_line(run, option, value, message):
    done = run("bench", option, value)
    assert done.code == 1 and message in done.err.splitlines()[-1]
