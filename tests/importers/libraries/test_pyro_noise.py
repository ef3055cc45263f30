"""The noise of a Pyro likelihood, against closed forms and plain sampling."""

from dataclasses import make_dataclass

import numpy as np
import pyro
import pyro.distributions as D
import pyro.infer.autoguide as guides
import pytest
import torch
from numpy.testing import assert_allclose
from torch import nn

import pfplab as pfp
from tests.importers.test_ordinary_files import X, path, sampled  # noqa: F401
from tests.support import STANDARD_ERRORS

pytestmark = [pytest.mark.filterwarnings("error::UserWarning"), pytest.mark.usefixtures("path")]
Y = torch.zeros(len(X), 2)


class Model(pyro.nn.PyroModule):
    def __init__(self, scale=lambda: 0.1, output=lambda mu: mu, loc=lambda mu: mu):
        super().__init__()
        self.a, self.b, self.parts = sampled(1, 4), sampled(4, 2), (scale, output, loc)

    def forward(self, x, y=None):
        mu, (scale, output, loc) = self.b(self.a(x).tanh()), self.parts
        likelihood = D.Normal(loc(mu), scale()).to_event(1)
        with pyro.plate("rows", len(x)):
            pyro.sample("obs", likelihood, obs=y)
        return output(mu)


def guide_of(model, *data):
    """Its means are zero and its deviations 0.4, before any constraint."""
    (guide := guides.AutoNormal(model, init_scale=0.4))(*data or (X, Y))
    return guide


def noise_of(net):
    return np.sqrt(pfp.predict(pfp.propagate(net, X[:1])).aleatoric_var[0])


def imports(model, path):  # noqa: F811
    live = pfp.from_torch(model, (1,), posterior=guide_of(model), task="regression")
    pyro.get_param_store().save(path)
    return live, pfp.import_checkpoint(path, model, input_shape=(1,), task="regression")


@pytest.mark.parametrize(
    ("parts", "expected"),
    [
        ({"output": lambda mu: 100 + 50 * mu}, 5),
        ({"output": lambda mu: torch.tensor([1e4, 0]) + torch.tensor([50, -0.5]) * mu}, [5, 0.05]),
        ({"output": lambda mu: make_dataclass("Output", ["mean"])(50 * mu)}, 5),
        ({"loc": lambda mu: 100 + 50 * mu}, 0.002),
    ],
)
def test_the_noise_is_in_the_units_of_the_output(path, parts, expected):  # noqa: F811
    for net in imports(Model(**parts), path):
        assert_allclose(noise_of(net), expected, rtol=1e-5)


@pytest.mark.parametrize(
    "parts",
    [{"output": torch.relu}, {"output": lambda mu: mu[:, :1]}, {"loc": torch.exp}, {"loc": lambda mu: mu.flip(1)}],
)
def test_the_noise_of_something_else_is_not_read(path, parts):  # noqa: F811
    with pytest.warns(UserWarning, match="output is not the loc of the likelihood 'obs'"):
        assert all(net[-1].lacks_noise for net in imports(Model(**parts), path))


def log_normal(name, *shape):
    return pyro.sample(name, D.LogNormal(0.0, 1.0).expand(shape).to_event())


@pytest.mark.parametrize(
    ("scale", "variance"),
    [
        (lambda: log_normal("s") * log_normal("t"), 1.377128**2),
        (lambda: log_normal("s") / log_normal("t"), 1.377128**2),
        (lambda: log_normal("s", 2) * log_normal("t"), 1.377128**2),
        (lambda: log_normal("s", 12).prod(), np.exp(12 * 0.32)),
        (lambda: torch.stack([log_normal(f"s{i}") ** (-1) ** i for i in range(10)]).prod(0), np.exp(10 * 0.32)),
        (lambda: log_normal("s", 3).sum(), 3 * np.exp(0.32) + 6 * np.exp(0.16)),
        (lambda: torch.hypot(log_normal("s", 2), log_normal("t") * torch.tensor([0, 2])), np.exp(0.32) * np.r_[1, 5]),
    ],
    ids=["product", "ratio", "by-target", "vector", "many", "sum", "hypot"],
)
def test_independent_sites_are_integrated_as_independent(path, scale, variance):  # noqa: F811
    for net in imports(Model(scale), path):
        assert_allclose(noise_of(net), np.sqrt(variance), rtol=2e-4)


def test_a_noise_without_a_closed_form_agrees_with_sampling(path):  # noqa: F811
    def formula(a, b, c):
        return nn.functional.softplus(9 * a * b) + c.clamp(min=0.5)

    def scale():
        return formula(*(pyro.sample(name, D.Normal(0.0, 1.0)) for name in "uv"), pyro.sample("w", D.Uniform(0, 1)))

    a, b, c = torch.tensor(np.random.default_rng(0).normal(0, 0.4, (3, 1_000_000)))
    draws = formula(a, b, c.sigmoid()).square()
    for net in imports(Model(scale), path):
        assert_allclose(noise_of(net) ** 2, draws.mean(), atol=STANDARD_ERRORS * draws.std().item() / 1000)


def test_a_model_that_branches_on_a_site():
    model = Model(lambda: max(log_normal("s") * log_normal("t"), 1e-6))
    assert_allclose(noise_of(pfp.from_torch(model, (1,), posterior=guide_of(model), task="regression")), 1.377128, 1e-5)


def test_a_model_that_is_a_function_around_the_module():
    module = nn.Sequential(sampled(1, 4), nn.BatchNorm1d(4), nn.Dropout(), sampled(4, 2))
    pyro.nn.module.to_pyro_module_(module)

    def model(y, x):
        loc = 3 + 4 * module(x.exp())
        with pyro.plate("rows", len(x), subsample_size=5) as rows:
            pyro.sample("obs", D.Normal(loc[rows], 2.0).to_event(1), obs=y[rows])

    guide, statistics = guide_of(model, Y, X), module[1].running_mean.clone()
    assert_allclose(noise_of(pfp.from_torch(module, (1,), posterior=guide, task="regression")), 0.5, rtol=1e-5)
    assert module[2].training and torch.equal(module[1].running_mean, statistics)


def test_a_plain_module_that_takes_the_models_weights():
    twin = nn.Sequential()
    for name, part in {"a": nn.Linear(1, 4), "tanh": nn.Tanh(), "b": nn.Linear(4, 2)}.items():
        twin.add_module(name, part)
    guide = guide_of(Model(loc=lambda mu: mu / 50))
    assert_allclose(noise_of(pfp.from_torch(twin, (1,), posterior=guide, task="regression")), 5, rtol=1e-5)


def test_a_guide_that_first_ran_on_one_example_still_shows_a_noise_that_depends_on_the_input():
    module = sampled(1, 2)

    def model(x, y):
        pyro.sample("obs", D.Normal(module(x), 1 + x.abs()).to_event(2), obs=y)

    guide = guide_of(model, torch.zeros(1, 1), Y[:1])
    with pytest.warns(UserWarning, match="depends on the input"):
        assert pfp.from_torch(module, (1,), posterior=guide, task="regression")[-1].lacks_noise
