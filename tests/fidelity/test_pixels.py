"""Outputs with pixels in the tools that measure or compile them."""

import runpy
import subprocess
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import pfplab as pfp
from pfplab import layers
from pfplab.fidelity.pixels import PixelSample
from pfplab.layers import GaussianHead, HeteroscedasticHead, SegmentationHead

X = np.random.default_rng(0).normal(size=(40, 1, 6, 5)).astype(np.float32)
EACH = np.linspace(1, 2, 60)

pytestmark = pytest.mark.filterwarnings("ignore:The network's .* outputs are too many", "ignore:pfplab predicts with")

#: The channels of the body, and the last layers.
TASKS = {
    "classes": (3, [layers.Softmax(), SegmentationHead()]),
    "mask": (1, [layers.Sigmoid(), SegmentationHead()]),
    "image": (4, [HeteroscedasticHead(mean=EACH, std=EACH, link=[("softplus",), ("add", EACH), ("log",)])]),
    "sequence": (2, [layers.Reshape((30, 2)), GaussianHead(np.log(EACH), std=EACH)]),
}


def network(task, random="dropout", shape=X.shape[1:]):
    """Dropout before two convolutions, whose covariance the pass lacks, or a random last layer, where it is exact."""
    rng, (channels, ending) = np.random.default_rng(0), TASKS[task]
    first, second = rng.normal(size=(4, 1, 3, 3)) / 3, rng.uniform(size=(4, 4, 3, 3)) / 9
    last = pfp.Gaussian(rng.uniform(-1, 1, size=(channels, 4, 1, 1)), 0.01 * (random == "last"))
    dropout = [layers.Dropout2d(0.3)] * (random == "dropout")
    body = [layers.Conv2d(first, padding=1), layers.ReLU(), *dropout, layers.Conv2d(second, padding=1)]
    return pfp.Network([*body, layers.Conv2d(last), *ending], shape)


def fields(net, prediction):
    return {name: getattr(prediction, field.attribute or name) for name, field in net.head.fields.items()}


def labels(net):
    found = pfp.predict(pfp.sample(net, X, n=1, seed=1))
    return found.mean if net.head.is_continuous else found.labels


@pytest.mark.parametrize("task", TASKS)
def test_a_sample_of_pixels_predicts_what_the_whole_does_there(task):
    net = network(task)
    pixels, values = PixelSample.of(net.head, 3, count=7), pfp.sample(net.body, X[:3], n=5)
    assert len({tuple(each) for each in pixels.entries[:, 0]}) == 3
    passed = pixels.result(lambda x: pfp.propagate(net.body, x), X[:3])
    pairs = (passed, pfp.propagate(net, X[:3])), (pixels.head.draws(pixels.take(values)), net.head.draws(values))
    for part, whole in (map(pfp.predict, pair) for pair in pairs):
        for read in (lambda p: p.interval()[0], lambda p: p.var) if net.head.is_continuous else (lambda p: p.entropy,):
            assert_allclose(read(part), pixels.targets(read(whole)))


def test_the_sampler_takes_the_same_pixels_of_the_same_draws(monkeypatch):
    monkeypatch.setattr("pfplab.fidelity.pixels.FITS_MEMORY", 50)
    monkeypatch.setattr("pfplab.compiler.draws._MOST_DRAWS_AT_ONCE", 4)
    sampler = pfp.compile_sampler(net := network("sequence"))
    pixels, whole = PixelSample.of(net.head, len(X), count=7), np.asarray(sampler(X, n=10))
    with ThreadPoolExecutor(1) as pool:
        for executor in (None, pool):
            assert_array_equal(sampler._at(pixels, X, 10, 0, executor, False), pixels.take(whole))


@pytest.mark.parametrize(
    ("task", "strategy"),
    [
        ("classes", "draws"),
        *(
            pytest.param(task, strategy, marks=pytest.mark.long)
            for task in TASKS
            for strategy in ("pass", "draws")
            if (task, strategy) != ("classes", "draws")
        ),
    ],
)
def test_compiled_code_and_an_export_predict_as_numpy_does(task, strategy, tmp_path):
    net, x = network(task), X[:2]
    result = pfp.propagate(net, x) if strategy == "pass" else pfp.sample(net, x, n=64, method="sobol")
    folder = pfp.export(net, tmp_path / "net", strategy=strategy)
    subprocess.run("make -s selftest libpfp_model.so && ./selftest", shell=True, cwd=folder, check=True)
    exported = runpy.run_path(str(folder / "pfp_model.py"))["Model"](folder).predict(x)
    fast = pfp.compile(net, strategy=strategy)
    for found in (exported, fields(net, fast.predict(x)), fields(net, pfp.predict(fast(x)))):
        for name, expected in fields(net, pfp.predict(result)).items():
            assert_allclose(found[name], expected, rtol=1e-2, atol=1e-5)
    assert "cov" not in exported


@pytest.mark.parametrize("task", ["classes", pytest.param("image", marks=pytest.mark.long)])
def test_the_default_takes_the_pass_only_where_it_holds(task):
    assert pfp.compile(network(task)).strategy == "draws"
    assert pfp.compile(network(task, "last")).strategy == "pass"


def test_an_exact_variance_does_not_hide_that_a_pixels_logits_move_together():
    noisy = layers.Conv2d(pfp.Gaussian(np.ones((1, 1, 1, 1)), 1.0))
    net = pfp.Network([noisy, layers.Conv2d(np.array([1, 1.1]).reshape(2, 1, 1, 1)), SegmentationHead()], (1, 2, 2))
    assert not pfp.compiler.choosing.check.check_pass(net).holds


@pytest.mark.parametrize("task", ["classes", pytest.param("sequence", marks=pytest.mark.long)])
def test_a_comparison_on_some_pixels_says_so_and_draws_whole_maps(task):
    net = network(task, "last")
    y, settings = labels(net), {"n": 256, "latency": False, "progress": False}
    found = pfp.compare(net, X, y, unfamiliar=2 * X, pixels=8, **settings)
    assert found.verdict.trusted and "8 random pixels of each example's 30" in found.summary()
    assert "maps" in found.kinds and found.plot() and len(found.examples) == 2 * len(X)
    assert found.maps["familiar"].by_method["Sampling"][0].size == 30
    whole = pfp.compare(net, X, y, **settings)
    assert "random pixels" not in whole.summary()
    assert whole.table.loc["nll", "PFP"] == pytest.approx(pfp.metrics.nll(pfp.predict(pfp.propagate(net, X)), y), 1e-4)


@pytest.mark.long
@pytest.mark.parametrize("task", ["mask", "image"])
def test_a_poor_pass_is_not_trusted_and_adapting_repairs_it(task):
    net = network(task)
    found = pfp.compare(net, X, labels(net), n=512, covariance="diagonal", pixels=8, progress=False)
    assert found.verdict.trusted is False and "Use pfp.compile" in str(found)
    fast, sampled = pfp.compile(pfp.adapt(net, X, progress=False)), pfp.predict(pfp.sample(net, X, n=1000, seed=1))
    name = "epistemic_var" if net.head.is_continuous else "mutual_information"
    assert 0.7 < getattr(fast.predict(X), name).mean() / getattr(sampled, name).mean() < 1.4


def test_a_comparison_whose_pixels_have_no_label_is_refused():
    with pytest.raises(pfp.PfpError, match="None of the 2 random pixels of each example's 30 has a label"):
        pfp.compare(network("classes"), X, np.full((len(X), 6, 5), 255), pixels=2)


def test_copies_of_a_pixel_do_not_narrow_the_worths_interval():
    logits = np.random.default_rng(0).normal(size=(264, 40, 3))
    head = pfp.Network([SegmentationHead()], (3, 20)).head
    copies = head.draws(logits[..., None].repeat(20, axis=-1))
    of_one, of_copies = (pfp.worth(each[:8], each[8:]) for each in (logits, copies))
    assert_allclose([of_copies.draws, of_copies.low, of_copies.high], [of_one.draws, of_one.low, of_one.high])


def test_a_sweep_of_many_pixels_is_refused_and_the_default_needs_none():
    net, x = network("classes", shape=(1, 128, 128)), np.zeros((1, 128, 128))
    with pytest.raises(pfp.PfpError, match="49,152 outputs"):
        pfp.propagate(net, x, "sweep")
    assert not pfp.compiler.choosing.check.check_pass(net).holds
    assert pfp.propagate(net, x).cov is None


@pytest.mark.long
@pytest.mark.parametrize("task", ["classes", "mask", "sequence"])
def test_the_explorer_shows_maps_and_judges_the_pass(task, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    explorer = pfp.widgets.explore(net := network(task, "last"), X, labels=labels(net), n=1000)
    assert explorer.overview().verdict.trusted
    explorer.controls["pin"].value = True
    for name in ("disagreeing", "uncertain", "wrong"):
        explorer.buttons[name].click()
    titles = {ax.get_label() for ax in explorer.figure.axes}
    assert set(net.head.view.map_titles) <= titles and not explorer.message.value
    assert explorer.result.one_pass.plot()
    exec(explorer.code(), repeated := {})
    for name, expected in fields(net, explorer.result.sampled).items():
        assert_allclose(fields(net, repeated["sampled"])[name], expected, rtol=1e-4)


def test_an_examples_wrongness_is_its_share_of_wrong_labelled_pixels():
    head = pfp.Network([SegmentationHead()], (2, 40)).head
    y = np.array([[0] * 39 + [1], [-100] * 38 + [0, 1], [-100] * 40])
    found = pfp.predict(np.zeros((1, 3, 2, 40)), task="segmentation")
    assert_allclose(head.view(head, None).wrongness(found, y, 0), [1 / 40, 1 / 2, 0])
