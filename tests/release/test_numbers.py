"""A mode asked for by name, and a seed, give the numbers that they gave in a release."""

import pytest

import pfplab as pfp
from tests.release.records import assert_result, for_each_entry, read

# Other processors round differently: the pass in float64, and the noise of draws and all compiled code in float32.
PASS, DRAWS, COMPILED = 1e-9, 1e-5, 1e-4
NAMED_MODES = [{"covariance": mode} for mode in ("diagonal", "output", "sweep")]

pytestmark = pytest.mark.filterwarnings("ignore:local=True samples a different model")


def network_and_input(release, entry):
    if entry["network"] in pfp.models.model_names():
        return pfp.load(entry["network"]), pfp.datasets.load("mnist", "sample")[0][:1]
    return pfp.load(release / f"{entry['network']}.safetensors"), read(release, "inputs")[entry["network"]]


def is_compiled(entry):
    """The networks around single layers are left to NumPy: tests/layers compiles every example against it."""
    return not entry["network"].startswith("example-")


@for_each_entry("numbers")
def test_numpy(release, title, entry):
    result = getattr(pfp, entry["function"])(*network_and_input(release, entry), **entry["options"])
    assert_result(result, entry["result"], PASS if entry["function"] == "propagate" else DRAWS)


@for_each_entry("numbers", lambda entry: is_compiled(entry) and entry["options"] in NAMED_MODES)
def test_compiled_pass(release, title, entry):
    net, x = network_and_input(release, entry)
    assert_result(pfp.compile(net, **entry["options"])(x), entry["result"], COMPILED)


@for_each_entry("numbers", lambda entry: is_compiled(entry) and entry["function"] == "sample")
def test_compiled_sampler(release, title, entry):
    (net, x), options = network_and_input(release, entry), dict(entry["options"])
    n, seed = options.pop("n"), options.pop("seed")
    assert_result(pfp.compile_sampler(net, **options)(x, n=n, seed=seed), entry["result"], COMPILED)
