import numpy as np
import pytest

import pfplab as pfp
from pfplab import layers
from pfplab.models import lenet5, mlp, resnet
from tests.support import assert_within_tolerance, run_compiled


def gaussians(net):
    return [p for _, layer in net.walk() for p in layer.parameters().values() if isinstance(p, pfp.Gaussian)]


@pytest.mark.parametrize(("build", "count"), [(lenet5, 61_706), (mlp, 89_610), (resnet, 38_874)])
def test_builders_give_seeded_float32_classifiers(build, count):
    net = build(seed=1)
    assert (net.input_shape, net.output_shape) == ((1, 28, 28), (10,))
    assert sum(p.mean.size for p in gaussians(net)) == count
    for p, same, other in zip(gaussians(net), gaussians(build(seed=1)), gaussians(build(seed=2)), strict=True):
        assert p.mean.dtype == p.var.dtype == np.float32
        assert (p.mean == same.mean).all()
        assert (p.mean != other.mean).any()


def test_lenet_takes_another_geometry():
    pooling, activation = layers.AvgPool2d((2, 1)), layers.Normalize(0, 2)
    options = {"activation": activation, "pooling": pooling, "normalize": None, "classes": 2}
    net = lenet5(channels=(4, 5), kernel_size=(3, 5), widths=[7], input_shape=(3, 16, 9), **options)
    assert net.shapes[1::3] == [(4, 16, 9), (5, 6, 5), (75,), (2,)]
    assert [net[1], net[2], net[4], net[5], net[8]] == [activation, pooling, activation, pooling, activation]
    assert lenet5(pooling=None, widths=())[-1].weight.shape == (10, 16 * 24 * 24)


def test_mlp_takes_vectors():
    net = mlp(widths=(5, 4), input_shape=(3,), classes=2, normalize=None)
    assert net.shapes == [(3,), (5,), (5,), (4,), (4,), (2,)]


def test_resnet_halves_the_image_at_each_stage():
    net = resnet(channels=(3, 5), blocks=2, input_shape=(2, 9, 12), classes=4)
    blocks = [(shape, bool(b.shortcut)) for b, shape in zip(net, net.shapes[1:], strict=True) if b.branches()]
    assert blocks == [((3, 5, 6), False), ((3, 5, 6), False), ((5, 3, 3), True), ((5, 3, 3), False)]
    assert net.output_shape == (4,)


@pytest.mark.parametrize(
    ("build", "options", "message"),
    [
        (lenet5, {"channels": (4, 4, 4, 4)}, r"MaxPool2d\) cannot take an input"),
        (lenet5, {"pooling": "max"}, "pooling must be a layer"),
        (lenet5, {"input_shape": (28, 28)}, r"\(channels, height, width\)"),
        (mlp, {"activation": layers.ReLU}, "activation must be a layer"),
        (mlp, {"widths": (10, 0)}, "widths must be a whole number"),
        (mlp, {"widths": 10**8}, "GiB"),
        (mlp, {"normalize": 0.5}, r"\(mean, std\)"),
        (resnet, {"channels": ()}, "at least one stage"),
    ],
)
def test_bad_options_are_refused_by_name(build, options, message):
    with pytest.raises(pfp.PfpError, match=message):
        build(**options)


@pytest.mark.parametrize(
    ("name", "data", "accuracy"),
    [("lenet5", "mnist", 0.988), ("mlp", "mnist", 0.97), ("resnet", "fashion-mnist", 0.88)],
)
def test_bundled_models_are_the_builders_networks_trained(name, data, accuracy):
    net = pfp.load(name)
    assert repr(net) == repr(getattr(pfp.models, name)())
    x, y = (part[:200] for part in pfp.datasets.load(data, "sample"))
    error = np.sqrt(accuracy * (1 - accuracy) / len(y))
    assert (pfp.propagate(net, x).mean.argmax(1) == y).mean() > accuracy - 3 * error


@pytest.mark.long
def test_the_bundled_resnet_compiles_to_its_reference():
    net, x = pfp.load("resnet"), pfp.datasets.load("fashion-mnist", "sample")[0][:8]
    assert_within_tolerance(run_compiled(net, x), pfp.propagate(net, x))
