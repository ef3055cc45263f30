import subprocess
import sys

import numpy as np
import pyro
import pytest
import torch
from pyro.distributions import Normal, constraints
from pyro.infer.autoguide import AutoDiagonalNormal, AutoMultivariateNormal, AutoNormal
from pyro.nn import PyroSample
from pyro.nn.module import to_pyro_module_
from torch import nn

import pfplab as pfp

X = pfp.datasets.load("mnist", "sample")[0][:4]


def mlp(*widths):
    pairs = [(nn.ReLU(), nn.Linear(a, b)) for a, b in zip((784, *widths), widths, strict=False)]
    return nn.Sequential(nn.Flatten(), *[module for pair in pairs for module in pair][1:])


def lenet5():
    return nn.Sequential(
        *(nn.Conv2d(1, 6, 5, padding=2), nn.ReLU(), nn.MaxPool2d(2), nn.Conv2d(6, 16, 5), nn.ReLU(), nn.MaxPool2d(2)),
        *(nn.Flatten(), nn.Linear(400, 120), nn.ReLU(), nn.Linear(120, 84), nn.ReLU(), nn.Linear(84, 10)),
    )


@pytest.fixture
def path(tmp_path):
    pyro.set_rng_seed(0)
    with pyro.get_param_store().scope():
        yield tmp_path / "store.pt"


def save_with_pyro(path, model, guide_type=AutoNormal, points=()):
    """Give all parameters but `points` a posterior with arbitrary values, and let Pyro save it."""
    to_pyro_module_(model)
    for name, value in list(model.named_parameters()):
        if name not in points:
            position, role = name.split(".")
            setattr(model[int(position)], role, PyroSample(Normal(0.0, 1.0).expand(value.shape).to_event()))
    guide = guide_type(model)
    guide(torch.from_numpy(X))
    for _, stored in pyro.get_param_store().named_parameters():
        stored.data.normal_(0, 0.3)
    pyro.get_param_store().save(path)
    return guide


def save_by_hand(path, shapes, scale=0.0, constraint=constraints.softplus_positive, change=None):
    store = {"params": {}, "constraints": {}}
    for site, shape in shapes.items():
        for kind, value, bound in (("locs", 1.0, constraints.real), ("scales", scale, constraint)):
            store["params"][f"Guide.{kind}.{site}"] = torch.full(shape, value)
            store["constraints"][f"Guide.{kind}.{site}"] = bound
    if change:
        change(store["params"])
    torch.save(store, path)


class OldAutoNormal(AutoNormal):
    scale_constraint = constraints.positive  # as before Pyro 1.7


@pytest.mark.parametrize(
    ("architecture", "make", "guide_type", "points"),
    [
        ("lenet5", lenet5, AutoNormal, ()),
        ("lenet5", lenet5, AutoNormal, ("3.weight", "3.bias", "9.bias")),
        ("mlp", lambda: mlp(8, 8, 8, 8, 8, 8, 10), AutoNormal, ()),
        ("mlp", lambda: mlp(4, 9, 3), OldAutoNormal, ()),
    ],
)
def test_the_network_is_the_one_that_pyro_samples(path, architecture, make, guide_type, points):
    model = make()
    guide = save_with_pyro(path, model, guide_type, points)
    net = pfp.import_checkpoint(path, architecture=architecture, normalize=(0.2, 0.5))

    x = (torch.from_numpy(X) - 0.2) / 0.5
    sites = pyro.poutine.trace(guide).get_trace(x).nodes
    for (position,), layer in net.walk():
        for role, parameter in layer.parameters().items():
            name = f"{position - 1}.{role}"
            assert isinstance(parameter, pfp.Gaussian) == (name not in points)
            if name not in points:
                posterior = sites[f"{name}_unconstrained"]["fn"]
                np.testing.assert_array_equal(parameter.mean, posterior.mean.detach())
                np.testing.assert_allclose(parameter.var, posterior.variance.detach(), rtol=1e-6)
    expected = pyro.condition(model, guide.median())(x).detach().numpy()
    np.testing.assert_allclose(pfp.propagate(net.rescale(0), X).mean, expected, atol=1e-5 * abs(expected).max())


@pytest.mark.parametrize(
    ("constraint", "options", "variances"),
    [
        (constraints.softplus_positive, {}, (0.00236073, 0.480453)),
        (constraints.independent(constraints.softplus_positive, 2), {}, (0.00236073, 0.480453)),
        (constraints.positive, {}, (0.00247875, 1)),
        (constraints.greater_than(1.0), {}, (1.0497871**2, 4)),
        (constraints.softplus_positive, {"convention": "published"}, (0.0497871, 1)),
        (constraints.softplus_positive, {"convention": "published", "rescale": 0.7}, (0.7 * 0.0497871, 0.7)),
    ],
)
def test_known_variances(path, constraint, options, variances):
    for scale, variance in zip((-3.0, 0.0), variances, strict=True):
        save_by_hand(path, {"fc.weight": (2, 784)}, scale, constraint)
        np.testing.assert_allclose(pfp.import_checkpoint(path, "mlp", **options)[1].weight.var, variance, rtol=5e-6)


def test_sites_out_of_order_are_placed_by_shape(path):
    save_by_hand(path, {"hidden.weight": (5, 5), "input.weight": (5, 784), "out.weight": (2, 5)})
    assert pfp.import_checkpoint(path, "mlp").shapes[2::2] == [(5,), (5,), (2,)]


@pytest.mark.parametrize("names", [["first", "second", "third"], ["c", "a", "b"]])
def test_an_mlp_takes_its_input_size_from_the_file(path, names):
    shapes = dict(zip(names, [(16, 4), (16, 16), (3, 16)], strict=True))
    save_by_hand(path, {f"{name}.weight": shapes[name] for name in sorted(names)})
    assert pfp.import_checkpoint(path, "mlp").shapes[::2] == [(4,), (16,), (16,), (3,)]


def test_an_mlp_that_could_start_at_either_layer_asks_for_the_order(path):
    save_by_hand(path, {"up.weight": (16, 4), "down.weight": (4, 16)})
    with pytest.raises(pfp.PfpError, match="order is uncertain"):
        pfp.import_checkpoint(path, "mlp")
    assert pfp.import_checkpoint(path, "mlp", order=["up", "down"]).input_shape == (4,)


def test_a_missing_bias_is_reported(path):
    save_by_hand(path, {"fc1.weight": (5, 784), "fc1.bias": (5,), "fc2.weight": (2, 5)})
    with pytest.warns(UserWarning, match="no bias for fc2"):
        assert pfp.import_checkpoint(path, "mlp")[3].bias is None


@pytest.mark.parametrize("guide_type", [AutoDiagonalNormal, AutoMultivariateNormal])
def test_other_guides_are_refused(path, guide_type):
    save_with_pyro(path, mlp(1), guide_type)
    with pytest.raises(pfp.PfpError, match=guide_type.__name__):
        pfp.import_checkpoint(path, "mlp")


@pytest.mark.parametrize(
    ("extra", "options", "message"),
    [
        ({"mixing": (2, 2)}, {}, "'mixing'"),
        ({"norm.weight": (5,)}, {}, "'norm.weight'"),
        ({"fc1.bias": (4,)}, {}, r"bias must have shape \(5,\)"),
        ({"fc2.weight": (2, 6)}, {}, r"fc2 \(2, 6\), which do not fit 'mlp'"),
        ({"fc3.weight": (5, 5), "fc2.weight": (5, 5)}, {}, "order is uncertain"),
        ({}, {"constraint": constraints.unit_interval}, "_Interval"),
        ({}, {"scale": float("nan")}, "scales.fc1.weight' holds NaN"),
        ({}, {"scale": 500.0, "constraint": constraints.positive}, "infinity"),
        ({}, {"change": lambda params: params.popitem()}, "but not 'Guide.scales.fc1.weight'"),
        ({}, {"change": lambda params: params.update({"Guide.scales.fc1.weight": torch.ones(())})}, r"shape \(\)"),
    ],
)
def test_a_store_that_could_be_misread_is_refused(path, extra, options, message):
    save_by_hand(path, {"fc1.weight": (5, 784), **extra}, **options)
    with pytest.raises(pfp.PfpError, match=message):
        pfp.import_checkpoint(path, "mlp")


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"architecture": None}, "'lenet5', 'mlp'"),
        ({"architecture": "lenet5"}, "two 5×5 convolutions"),
        ({"normalize": 0.5}, r"\(mean, std\)"),
        ({"normalize": (0, 0)}, "positive"),
        ({"convention": "exp"}, "'pyro', .*'published'"),
        ({"rescale": -1}, "at least 0"),
    ],
)
def test_bad_arguments(path, options, message):
    save_by_hand(path, {"fc1.weight": (5, 784)})
    with pytest.raises(pfp.PfpError, match=message):
        pfp.import_checkpoint(path, **{"architecture": "mlp", **options})


def test_a_plain_state_dict_needs_its_module(path):
    torch.save((model := mlp(2)).state_dict(), path)
    with pytest.raises(pfp.PfpError, match=r"no posterior.*give its torch module"):
        pfp.import_checkpoint(path, "mlp")
    with pytest.warns(UserWarning, match="nothing is random"):
        net = pfp.import_checkpoint(path, mlp(2), input_shape=(1, 28, 28))
    np.testing.assert_array_equal(net[1].weight, model[1].weight.detach())
    assert net.report.convention == "deterministic"
    with pytest.raises(pfp.PfpError, match="no posterior"):
        pfp.import_checkpoint(path, mlp(2), input_shape=(1, 28, 28), convention="blitz")


def test_neither_torch_nor_pyro_is_needed(path):
    save_with_pyro(path, mlp(3))
    code = (
        "import sys; sys.modules.update(torch=None, pyro=None); import pfplab;"
        "print(pfplab.import_checkpoint(sys.argv[1], 'mlp').output_shape)"
    )
    assert subprocess.check_output([sys.executable, "-c", code, path], text=True).strip() == "(3,)"
