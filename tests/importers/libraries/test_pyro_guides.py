"""Every guide of Pyro gives its own posterior, or is refused by name."""

import functools

import pyro
import pyro.distributions as D
import pyro.infer.autoguide as guides
import pytest
import torch
from numpy.testing import assert_allclose
from torch import nn

import pfplab as pfp
from tests.importers.test_ordinary_files import Regressor, X, assert_same_network, path, plain  # noqa: F401

OTHERS = {
    "AutoGaussian": guides.AutoGaussian,
    "AutoHierarchicalNormalMessenger": guides.AutoHierarchicalNormalMessenger,
    "AutoIAFNormal": guides.AutoIAFNormal,
    "AutoLaplaceApproximation": guides.AutoLaplaceApproximation,
    "AutoLowRankMultivariateNormal": guides.AutoLowRankMultivariateNormal,
    "AutoMultivariateNormal": guides.AutoMultivariateNormal,
    "AutoNormalMessenger": guides.AutoNormalMessenger,
    "AutoNormalizingFlow": functools.partial(guides.AutoNormalizingFlow, init_transform_fn=D.transforms.planar),
    "AutoRegressiveMessenger": guides.AutoRegressiveMessenger,
    "AutoStructured": guides.AutoStructured,
}


def files_of(guide):
    return pyro.get_param_store().get_state(), guide.state_dict()


@pytest.mark.parametrize("name", OTHERS)
def test_another_guide_is_never_read_as_auto_normal(path, name):  # noqa: F811
    (guide := OTHERS[name](model := Regressor("site")))(X, X[:, 0])
    with pytest.raises(pfp.PfpError, match=name):
        pfp.from_torch(model, (1,), posterior=guide)
    for state in files_of(guide):
        torch.save({"model": plain().state_dict(), "guide": state}, path)
        for architecture, shape in ((model, (1,)), (plain(), (1,)), ("mlp", None)):
            with pytest.raises(pfp.PfpError, match=name):
                pfp.import_checkpoint(path, architecture, input_shape=shape)


@pytest.mark.parametrize("name", ["AutoGaussian", "AutoHierarchicalNormalMessenger", "AutoStructured"])
def test_no_convention_and_no_list_hides_such_a_guide(path, name):  # noqa: F811
    (guide := guides.AutoGuideList(model := Regressor())).append(OTHERS[name](model))
    guide(X, X[:, 0])
    for state in files_of(guide):
        torch.save(state, path)
        with pytest.raises(pfp.PfpError, match=name):
            pfp.import_checkpoint(path, model, input_shape=(1,), convention="pyro-exp")


@pytest.mark.parametrize(
    ("kind", "convention"), [(guides.AutoNormalMessenger, "pyro-exp"), (guides.AutoNormal, "pyro")]
)
def test_the_convention_names_the_guide(path, kind, convention):  # noqa: F811
    (guide := kind(Regressor(), init_scale=1.44))(X, X[:, 0])
    for state in files_of(guide):
        torch.save(state, path)
        net = pfp.import_checkpoint(path, Regressor(), input_shape=(1,), convention=convention)
        assert_allclose(net[0].weight.std, 1.44, rtol=1e-6)
    with pytest.raises(pfp.PfpError, match="does not show which guide wrote it"):
        pfp.import_checkpoint(path, Regressor(), input_shape=(1,))


def test_the_state_dict_of_auto_delta_is_refused_by_name(path):  # noqa: F811
    (guide := guides.AutoDelta(Regressor()))(X, X[:, 0])
    torch.save({"model": plain().state_dict(), "guide": guide.state_dict()}, path)
    with pytest.raises(pfp.PfpError, match="AutoDelta"):
        pfp.import_checkpoint(path, plain(), input_shape=(1,))


@pytest.mark.filterwarnings("ignore:The `random_module` primitive is deprecated")
@pytest.mark.parametrize("points", [(), ("0.bias",)])
@pytest.mark.parametrize("name", ["module", "regressor"])
def test_a_store_of_random_module(path, name, points):  # noqa: F811
    def make():
        return nn.Sequential(nn.Linear(1, 4), nn.ReLU(), nn.Linear(4, 1))

    module = make()
    priors = {key: D.Normal(0 * p.data, 1.0).to_event() for key, p in module.named_parameters() if key not in points}

    def model(x, y):
        pyro.sample("obs", D.Normal(pyro.random_module(name, module, priors)()(x), 0.3).to_event(2), obs=y)

    (guide := guides.AutoNormal(model, init_loc_fn=guides.init_to_sample, init_scale=0.4))(X, X)
    model(X, X)
    live = pfp.from_torch(module, (1,), posterior=guide, task="regression")
    assert_allclose([live[0].weight.std[0, 0], live[-1].log_var.item()], [0.4, torch.tensor(0.09).log()], rtol=1e-6)
    pyro.get_param_store().save(path)
    for architecture, shape in ((make(), (1,)), ("mlp", None)):
        assert_same_network(pfp.import_checkpoint(path, architecture, input_shape=shape), live.body)
