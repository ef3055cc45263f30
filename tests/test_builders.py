import numpy as np
import pytest

import pfplab as pfp


def parameters(net):
    return [parameter for layer in net.layers for parameter in layer.parameters().values()]


@pytest.mark.parametrize(("build", "count"), [(pfp.models.lenet5, 61_706), (pfp.models.mlp, 89_610)])
def test_builders_give_seeded_float32_classifiers(build, count):
    net = build(seed=1)
    assert (net.input_shape, net.output_shape) == ((1, 28, 28), (10,))
    assert sum(p.mean.size for p in parameters(net)) == count
    for p, same, other in zip(parameters(net), parameters(build(seed=1)), parameters(build(seed=2)), strict=True):
        assert p.mean.dtype == p.var.dtype == np.float32
        assert (p.mean == same.mean).all()
        assert (p.mean != other.mean).any()


@pytest.mark.parametrize(("name", "accuracy"), [("lenet5", 0.988), ("mlp", 0.97)])
def test_bundled_models_are_the_builders_networks_trained(name, accuracy):
    net = pfp.load(name)
    assert repr(net) == repr(getattr(pfp.models, name)())
    x, y = (part[:200] for part in pfp.datasets.load("mnist", "sample"))
    error = np.sqrt(accuracy * (1 - accuracy) / len(y))
    assert (pfp.propagate(net, x).mean.argmax(1) == y).mean() > accuracy - 3 * error
