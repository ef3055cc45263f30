"""A regressor's own noise, however its module writes it."""

from collections import namedtuple
from dataclasses import make_dataclass

import laplace
import numpy as np
import pyro
import pytest
import torch
from numpy.testing import assert_allclose
from scipy.special import ndtr
from torch import nn
from torch.distributions import Independent, Normal
from torch.nn import functional as F
from torch_uncertainty.layers.distributions import NormalLinear

import pfplab as pfp
from tests.importers.test_live import Custom, seeded  # noqa: F401

pytestmark = pytest.mark.filterwarnings("ignore:Nothing is random")

X = torch.linspace(-2, 2, 6)[:, None]
TO_STD = {"std": lambda s: s, "var": torch.sqrt, "log_std": torch.exp, "log_var": lambda s: (s / 2).exp()}
UNITS = torch.tensor([2.0, 30.0])


def regressor(tail, **parts):
    """A module that returns ``tail(mean, s)``, for two targets each."""
    return Custom(lambda m, x: tail(*m.out(x).chunk(2, dim=1)), out=nn.Linear(1, 4), **parts)


def imported(model, **options):
    return pfp.from_torch(model, (1,), task="regression", **options)


def assert_predicts(net, mean, std):
    found = pfp.predict(pfp.propagate(net, X))
    expected = [part.detach().reshape(len(X), -1) for part in torch.broadcast_tensors(mean, std)]
    assert_allclose([found.mean, np.sqrt(found.aleatoric_var)], expected, rtol=1e-4, atol=1e-6)


POSITIVE = {
    "softplus": F.softplus,
    "softplus-with-a-floor": lambda s: 0.1 + 0.9 * F.softplus(s, beta=2),
    "softplus-by-hand": lambda s: torch.log1p(s.exp()) + 1e-6,
    "softplus-in-each-targets-units": lambda s: F.softplus(s) * UNITS + UNITS / 10,
    "exp": lambda s: torch.exp(0.5 * s.clamp(-3, 1)),
    "root": lambda s: (F.softplus(s) + 1e-3).sqrt(),
    "inverse-root": lambda s: F.softplus(s).rsqrt(),
    "precision": lambda s: 1 / (1 + F.softplus(s)),
    "square": lambda s: s**2 + 0.01,
    "times-itself": lambda s: s * s + 0.01,
    "abs": lambda s: s.abs().clamp(min=0.05),
    "elu": lambda s: F.elu(s) + 1,
    "sigmoid": lambda s: 3 * s.sigmoid(),
    "tanh": lambda s: 1.1 + s.tanh(),
    "shared": lambda s: F.softplus(s[:, :1]),
    "shared-and-expanded": lambda s: s[:, :1].exp().expand_as(s),
}


@pytest.mark.parametrize("meaning", ["std", "var"])
@pytest.mark.parametrize("name", POSITIVE)
def test_a_deviation_or_a_variance_is_read_whatever_makes_it_positive(name, meaning):
    model = regressor(lambda mean, s: (mean, POSITIVE[name](s)))
    mean, noise = model(X)
    assert_predicts(imported(model, noise=meaning), mean, TO_STD[meaning](noise))
    for word, message in ((None, "Say what it is"), ("aleatoric", "Say what it is"), ("log_var", "cannot be negative")):
        with pytest.raises(pfp.PfpError, match=message):
            imported(model, noise=word)


@pytest.mark.parametrize("meaning", ["log_std", "log_var"])
@pytest.mark.parametrize("make", [lambda s: s, lambda s: 0.5 - F.softplus(0.5 - s), lambda s: F.softplus(s).log()])
def test_a_logarithm_needs_its_meaning(make, meaning):
    model = regressor(lambda mean, s: (mean, make(s)))
    mean, noise = model(X)
    assert_predicts(imported(model, noise=meaning), mean, TO_STD[meaning](noise))
    for word, message in ((None, "Say what it is with noise="), ("std", "can be negative"), (0.1, "takes no number")):
        with pytest.raises(pfp.PfpError, match=message):
            imported(model, noise=word)


def written_in_place(mean, s):
    both = torch.cat([mean, s], 1)
    both[:, 2:] = F.softplus(both[:, 2:])
    return both


FORMS = {
    "cat": (lambda mean, s: torch.cat([mean, F.softplus(s)], -1), "std"),
    "cat-in-other-units": (lambda mean, s: 4 * torch.cat([mean / 4, F.softplus(s).log().exp() / 4], -1), "std"),
    "stack": (lambda mean, s: torch.stack([mean, F.softplus(s)], -1), "std"),
    "in-place": (written_in_place, "std"),
    "list-with-a-kl-term": (lambda mean, s: [mean, F.softplus(s), torch.zeros(())], "std"),
    "dict": (lambda mean, s: {"sigma": F.softplus(s), "features": s, "mu": mean}, None),
    "dict-of-a-logarithm": (lambda mean, s: {"log_var": 2 * F.softplus(s).log(), "prediction": mean}, None),
    "dict-of-an-unknown-key": (lambda mean, s: {"spread": F.softplus(s) ** 2, "mean": mean}, "var"),
    "named-tuple": (lambda mean, s: namedtuple("Out", "variance mean")(F.softplus(s).square(), mean), None),
    "dataclass": (lambda mean, s: make_dataclass("Out", ["mean", "std"])(mean, F.softplus(s)), None),
    "normal": (lambda mean, s: Normal(mean, F.softplus(s)), None),
    "independent": (lambda mean, s: Independent(Normal(mean, F.softplus(s)), 1), "aleatoric"),
    "pyro-draw": (lambda mean, s: pyro.sample("y", pyro.distributions.Normal(mean, F.softplus(s)).to_event(1)), None),
    "pyro-mean": (lambda mean, s: [pyro.sample("y", pyro.distributions.Normal(mean, F.softplus(s))), mean][1], None),
}


@pytest.mark.parametrize("name", FORMS)
def test_the_noise_is_found_in_any_result(name):
    tail, noise = FORMS[name]
    mean, s = (model := regressor(tail)).out(X).chunk(2, dim=1)
    assert_predicts(imported(model, noise=noise), mean, F.softplus(s))


def test_torch_uncertaintys_normal_layer():
    model = NormalLinear(nn.Linear, 2, in_features=1)
    assert_predicts(imported(model), *model(X).values())


@pytest.mark.parametrize(("name", "meaning"), [("fc_logvar", "log_var"), ("log_sigma", "log_std")])
def test_the_name_of_a_layer_or_a_parameter_gives_the_meaning(name, meaning):
    for part, use in (
        (nn.Sequential(nn.Linear(1, 2)), lambda part, x: part(x).clamp(-5, 5)),
        (nn.Parameter(torch.tensor([-1.0, 0.5])), lambda part, x: part.expand(len(x), 2)),
    ):
        model = Custom(lambda m, x, use=use: (m.a(x), use(getattr(m, name), x)), a=nn.Linear(1, 2), **{name: part})
        mean, noise = model(X)
        assert_predicts(imported(model), mean, TO_STD[meaning](noise))
        model.steps = lambda m, x, use=use: (m.a(x), 0.5 * use(getattr(m, name), x))
        with pytest.raises(pfp.PfpError, match="Say what it is"):
            imported(model)


@pytest.mark.parametrize(
    ("tail", "meaning"),
    [
        (lambda mean, s: (mean, s.clamp(-5, 5)), "log_var"),
        (lambda mean, s: (mean, s * torch.ones_like(mean)), "log_std"),
        (lambda mean, s: (mean, F.softplus(s).expand_as(mean)), "std"),
        (lambda mean, s: (mean, mean.new_full((1,), 0.3)), "var"),
    ],
)
def test_a_constant_noise_needs_its_meaning_too(tail, meaning):
    model = Custom(lambda m, x: tail(m.a(x), m.s), a=nn.Linear(1, 2), s=nn.Parameter(torch.tensor([0.5, -1.0])))
    mean, noise = model(X)
    assert_predicts(imported(model, noise=meaning, posterior={"s": 0.1}), mean, TO_STD[meaning](noise))
    assert_predicts(imported(model, noise=0.25), mean, torch.tensor(0.25))
    with pytest.raises(pfp.PfpError, match="Say what it is"):
        imported(model)


def test_a_kl_term_is_no_noise_and_a_normals_constant_scale_is():
    parts = {"a": nn.Linear(1, 2), "s": nn.Parameter(torch.tensor(0.5))}
    assert imported(Custom(lambda m, x: (m.a(x), m.a.weight.sum() - 9 * m.s), **parts))[-1].lacks_noise
    assert imported(Custom(lambda m, x: (m.a(x), torch.tensor(0.0)), **parts))[-1].lacks_noise
    model = Custom(lambda m, x: (Normal(m.a(x), m.s.exp()), m.a.weight.sum()), **parts)
    assert_predicts(imported(model), model.a(X), model.s.exp())


@pytest.mark.parametrize(
    ("tail", "noise", "message"),
    [
        (lambda mean, s: torch.cat([mean, F.softplus(s)], 1), None, "may be the noise of the first"),
        (lambda mean, s: torch.cat([mean, F.softplus(s)], 1), "aleatoric", "cannot be negative"),
        (lambda mean, s: mean[:, None] + s[..., None], "log_var", "does not show where the noise is"),
        (lambda mean, s: torch.cat([mean, s[:, :1]], 1), "log_var", "is odd"),
        (lambda mean, s: {"a": mean, "b": s}, "log_var", "which entry is the mean"),
        (lambda mean, s: (mean.exp(), s), "log_var", "exp, log or a power"),
        (
            lambda mean, s: [pyro.sample("y", pyro.distributions.Normal(mean, sd := s.exp())), (5 * mean, sd)][1],
            None,
            "units",
        ),
        (lambda mean, s: Normal(mean, s.exp()), "var", "scale of a Normal"),
        (lambda mean, s: torch.distributions.Laplace(mean, s.exp()), None, "Laplace distribution"),
        (lambda mean, s: [pyro.sample("y", pyro.distributions.Normal(mean, s.exp())), 5 * mean][1], None, "same units"),
    ],
)
def test_a_noise_that_cannot_be_known_is_refused(tail, noise, message):
    with pytest.raises(pfp.PfpError, match=message):
        imported(regressor(tail), noise=noise)


@pytest.mark.parametrize(("name", "meaning"), [("softplus", "std"), ("softplus-in-each-targets-units", "var")])
def test_the_interval_is_that_of_pytorchs_draws_where_the_noise_is_very_uncertain(name, meaning, tmp_path):
    """Mean and noise share a random layer before theirs, which correlates them."""
    model = Custom(
        lambda m, x: ((z := m.b(m.a(x)))[:, :2], POSITIVE[name](z[:, 2:])), a=nn.Linear(1, 2), b=nn.Linear(2, 4)
    )
    model.b.weight.data *= 2
    pfp.save(imported(model, noise=meaning, posterior={"a.bias": 4.0}), tmp_path / "saved")
    net, count = pfp.load(tmp_path / "saved"), 100_000
    with torch.no_grad():
        z = model.b(model.a(X) + 2 * torch.randn(count, 1, 2))
    mean, std = z[..., :2].numpy(), TO_STD[meaning](POSITIVE[name](z[..., 2:])).numpy()
    whole = pfp.propagate(net, X)
    found = {
        "pass": (pfp.predict(whole), slice(None), count),
        "compiled": (pfp.compile(net, strategy="pass").predict(X), slice(None), count),
        "one target": (pfp.predict(whole[:, 1:]), slice(1, None), count),
        "draws": (pfp.predict(pfp.sample(net, X, n=4000, progress=False)), slice(None), 4000),
    }
    for prediction, targets, n in found.values():
        for end, level in zip(prediction.interval(0.9), (0.05, 0.95), strict=True):
            below = ndtr((end - mean[..., targets]) / std[..., targets])
            assert (np.abs(below.mean(0) - level) < 4.5 * below.std(0) * np.sqrt(1 / n + 1 / count)).all()
        squares = std[..., targets] ** 2
        assert (np.abs(prediction.aleatoric_var - squares.mean(0)) < 4.5 * squares.std(0) * np.sqrt(2 / n)).all()


def test_a_heteroscedastic_laplace_fit_has_the_librarys_noise(tmp_path):
    parts = {"a": nn.Linear(1, 4), "b": nn.Linear(4, 1), "c": nn.Linear(4, 1)}
    model = Custom(lambda m, x: (m.b(h := m.a(x).tanh()), F.softplus(m.c(h) - 3)), **parts)
    fit = laplace.Laplace(model, "heteroscedastic_gaussian", "all", "diag")
    fit.fit(torch.utils.data.DataLoader(torch.utils.data.TensorDataset(X, X.sin()), 6))
    torch.save({"model": model.state_dict(), "fit": fit.state_dict()}, tmp_path / "fit.pt")
    for net in (
        pfp.from_torch(model, (1,), posterior=fit),
        pfp.import_checkpoint(tmp_path / "fit.pt", model, input_shape=(1,)),
    ):
        for result in (pfp.propagate(net, X), pfp.sample(net, X, n=8, progress=False)):
            assert_allclose(pfp.predict(result).aleatoric_var, fit(X)[1], rtol=1e-4)


def test_training_through_the_rules_has_the_loss_of_pytorchs_draws():
    model = regressor(lambda mean, s: (mean, F.softplus(s) + 0.1))
    net, y = imported(model, noise="std", posterior={"out.bias": 0.5}), X.sin().repeat(1, 2)
    history = pfp.training.train(net, X, y, method="pfp", epochs=1, learning_rate=1e-9, progress=False).history
    mean, s = (model.out(X) + 0.5**0.5 * torch.randn(50_000, 1, 4)).chunk(2, dim=-1)
    nll = -Normal(mean, F.softplus(s) + 0.1).log_prob(y).sum(2).mean(1).detach().numpy()
    assert history["nll"].item() == pytest.approx(nll.mean(), abs=4.5 * nll.std() / np.sqrt(len(nll)))


def test_the_names_of_the_layers_show_a_pair_with_the_noise_first():
    model = Custom(lambda m, x: (m.log_sigma(x), m.a(x)), a=nn.Linear(1, 2), log_sigma=nn.Linear(1, 2))
    assert_predicts(imported(model), model.a(X), model.log_sigma(X).exp())


@pytest.mark.parametrize("weights", ["all", "last_layer"])
def test_a_laplace_fits_noise_is_in_the_units_of_the_module_that_holds_its_model(weights):
    inner = nn.Sequential(nn.Linear(1, 4), nn.Tanh(), nn.Linear(4, 2))
    fit = laplace.Laplace(inner, "regression", weights, "diag", sigma_noise=0.1)
    fit.fit(torch.utils.data.DataLoader(torch.utils.data.TensorDataset(X, X.repeat(1, 2)), 6))
    net = imported(Custom(lambda m, x: 100 - UNITS * m.inner(x), inner=inner), posterior=fit)
    assert_allclose(pfp.predict(pfp.propagate(net, X)).aleatoric_var[0], (0.1 * UNITS) ** 2, rtol=1e-4)
    with pytest.warns(UserWarning, match="noise is that of inner"):
        assert imported(Custom(lambda m, x: m.inner(x).tanh(), inner=inner), posterior=fit)[-1].lacks_noise


class WithParam(pyro.nn.PyroModule):
    def __init__(self):
        super().__init__()
        self.a = pyro.nn.PyroModule[nn.Linear](1, 1, bias=False)
        self.a.weight = pyro.nn.PyroSample(pyro.distributions.Normal(torch.zeros(1, 1), 1.0).to_event(2))

    def forward(self, x):
        shift = pyro.param("shift", torch.tensor(1.0), constraint=torch.distributions.constraints.positive)
        return pyro.sample("y", pyro.distributions.Normal(self.a(x) + shift, 0.1).to_event(2), obs=0 * x)


def test_a_pyro_param_has_its_trained_value(tmp_path):
    with (store := pyro.get_param_store()).scope():
        (guide := pyro.infer.autoguide.AutoNormal(model := WithParam()))(X)
        store["shift"] = torch.tensor(5.0)
        live = imported(model, posterior=guide)
        store.save(tmp_path / "store")
        torch.save(guide.state_dict(), tmp_path / "guide")
    for net in (live, pfp.import_checkpoint(tmp_path / "store", WithParam(), input_shape=(1,), task="regression")):
        assert pfp.propagate(net, [0.0]).mean.item() == pytest.approx(5)
    with pytest.raises(pfp.PfpError, match=r"lacks its pyro\.param 'shift'"):
        pfp.import_checkpoint(tmp_path / "guide", WithParam(), input_shape=(1,), convention="pyro", task="regression")
