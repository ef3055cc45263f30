import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import pfplab as pfp
from pfplab import layers
from pfplab.analysis.speed.runtimes import onnx_session
from pfplab.layers import Add, Concat, Flatten, ReLU, Reshape, Residual
from pfplab.network import chunk_rows, layer_inputs
from tests.support import (
    alone,
    assert_is_average,
    assert_matches_draws,
    assert_within_tolerance,
    filled,
    known,
    on_both_paths,
    on_both_samplers,
    random_conv,
    random_dense,
    run_compiled,
    sample_compiled,
)

#: A network, its input, the true moments, and those of a pass that takes all activations as independent.
CORRELATED = {
    "shared-kernel": (
        pfp.Network([layers.Conv2d(filled((1, 1, 1, 1), 0, 1)), layers.GlobalAvgPool2d()], (1, 4, 4)),
        np.ones((1, 4, 4)),
        (0, 1),
        (0, 1 / 16),
    ),
    "skip-connection": (pfp.Network([Residual([])], (1,)), filled(1, 0, 1), (0, 4), (0, 2)),
    "maximum-of-copies": (
        pfp.Network([Concat([[], []], axis=-1), layers.MaxPool2d((1, 2))], (1, 1, 1)),
        filled((1, 1, 1), 0, 1),
        (0, 1),
        (0.564190, 0.681690),
    ),
}


@on_both_paths
@pytest.mark.parametrize("case", CORRELATED)
def test_the_diagonal_pass_ignores_correlation(run, case):
    net, x, _, diagonal = CORRELATED[case]
    out = run(net, x, "diagonal")
    assert (out.mean.item(), out.var.item()) == known(run, *diagonal)


@on_both_samplers
@pytest.mark.parametrize("case", CORRELATED)
def test_the_sampler_keeps_correlation(sample, case):
    net, x, (mean, var), _ = CORRELATED[case]
    draws = sample(net, x, n=4000, seed=0).ravel()
    assert_is_average(mean, draws)
    assert_is_average(var, (draws - mean) ** 2)


@pytest.fixture(scope="module")
def nested():
    rng = np.random.default_rng(0)
    inner = Concat([[random_conv(rng, (2, 3, 3, 3), padding=1), ReLU()], [random_conv(rng, (3, 3, 1, 1))], []])
    block = Residual([inner, random_conv(rng, (5, 8, 1, 1))], [random_conv(rng, (5, 3, 1, 1))], scale=0.5)
    row = [Flatten(), layers.Dropout(0.25), random_dense(rng, 60, 4)]
    add = Add([[], [layers.GlobalAvgPool2d()], row], scales=[1, -0.5, 0.25])
    return pfp.Network([block, add, Reshape(-1), random_dense(rng, 60, 3), layers.Softmax()], (3, 3, 4))


@pytest.fixture
def images():
    return np.random.default_rng(1).normal(size=(5, 3, 3, 4)).astype(np.float32)


def test_paths_reach_into_every_container(nested):
    path = (0, "body", 0, "branch0", 1)
    assert nested[path] is dict(nested.walk())[path] is nested[0].body[0].parts[0][1]
    assert isinstance(nested[1, "branch2", 1], layers.Dropout)
    changed = nested.replace(path, layers.Dropout(0.1))
    assert [p for p, layer in changed.walk() if type(layer) is not type(nested[p])] == [path]
    assert [layer for layer, _ in layer_inputs(nested, nested.input_shape)] == [layer for _, layer in nested.walk()]
    assert not nested.rescale(0)[1, "branch2", 2].weight.var.any()


def test_containers_are_saved(nested, images, tmp_path):
    pfp.save(nested, tmp_path / "net.safetensors")
    loaded = pfp.load(tmp_path / "net.safetensors")
    assert repr(loaded) == repr(nested)
    assert_array_equal(pfp.propagate(loaded, images).var, pfp.propagate(nested, images).var)


def test_containers_compile(nested, images):
    assert_within_tolerance(run_compiled(nested, images), pfp.propagate(nested, images))
    assert_allclose(sample_compiled(nested, images, n=20), pfp.sample(nested, images, n=20, chunk_size=3), atol=1e-4)


def test_containers_have_twins(nested, images):
    ordinary = nested.replace((1, "branch2", 1), layers.Dropout(0)).rescale(0)
    assert_allclose(onnx_session(nested)(images), pfp.propagate(ordinary, images).mean, atol=1e-5)


def test_training_moves_every_branch(nested, images):
    trained = pfp.training.train(nested, images, [0, 1, 2, 0, 1], epochs=2, progress=False).network
    for path, layer in nested.walk():
        for name, before in layer.parameters().items():
            assert (trained[path].parameters()[name].mean != before.mean).any(), path


@on_both_paths
@pytest.mark.parametrize("container", [Add, Concat])
def test_a_certain_branch_beside_a_random_one_is_exact(run, container):
    rng = np.random.default_rng(0)
    x = rng.normal(size=(2, 3)).astype(np.float32)
    net = alone(container([[], [random_dense(rng, 3, 1)]]), x)
    assert_matches_draws(run(net, x), pfp.sample(net, x, n=5000))


def test_chunks_allow_for_the_inside_of_a_container():
    wide = [layers.Dense(np.ones((4096, 2))), layers.Dense(np.ones((2, 4096)))]
    assert chunk_rows(pfp.Network([Add([[Residual(wide)]])], (2,))) == chunk_rows(pfp.Network(wide, (2,)))


def test_deep_nesting():
    layer = ReLU()
    for _ in range(40):
        layer = Residual([layer])
    assert pfp.propagate(pfp.Network([layer], (1,)), [1.0]).mean.item() == 41


@pytest.mark.parametrize(
    ("make", "message"),
    [
        (lambda: Residual(ReLU()), "body must be a list of layers"),
        (lambda: Residual([], scale=np.nan), "scale must be a finite number"),
        (lambda: Residual([Flatten()]), r"body gives shape \(6,\) and its shortcut \(2, 3\)"),
        (lambda: Residual([Add([[], [ReLU(), Reshape(5)]])]), r"body, layer 0 \(Add\).*branch1, layer 1 \(Reshape\)"),
        (lambda: Add([]), "list of branches"),
        (lambda: Add([ReLU(), ReLU()]), "branch0 must be a list of layers"),
        (lambda: Add([[], []], scales=[1]), "2 scales"),
        (lambda: Add([[], [Flatten()]]), "do not broadcast"),
        (lambda: Concat([[]], axis=0), "the batch"),
        (lambda: Concat([[]], axis=-3), "no axis -3"),
        (lambda: Concat([[], [Reshape((3, 2))]]), "only on axis 1"),
        (lambda: Reshape((-1, -1)), "at most one -1"),
        (lambda: Reshape((0, -1)), "positive lengths"),
        (lambda: Reshape((4, -1)), "6 entries do not fill"),
        (lambda: layers.Dropout(1.5), "from 0 to 1"),
        (lambda: layers.Softmax(0), "the batch"),
        (lambda: layers.Softmax(-3), "no axis -3"),
    ],
)
def test_refusals(make, message):
    with pytest.raises(pfp.PfpError, match=message):
        pfp.Network([make()], (2, 3))
