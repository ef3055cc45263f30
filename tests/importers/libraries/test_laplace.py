"""Last-layer fits of laplace-torch with a Kronecker or a full Hessian, against the library's own numbers."""

import copy
import tracemalloc

import laplace
import numpy as np
import pytest
import torch
from torch import nn

import pfplab as pfp
from pfplab import layers
from pfplab.covariance import COVARIANCES
from tests.support import STANDARD_ERRORS, assert_near, assert_within_tolerance

pytestmark = pytest.mark.filterwarnings("error::UserWarning:pfplab", "error::UserWarning:tests")
on_both_hessians = pytest.mark.parametrize("hessian", ["kron", "full"])

X = np.random.default_rng(0).normal(size=(5, 3))


@pytest.fixture(autouse=True)
def seeded():
    torch.manual_seed(0)


@pytest.fixture
def path(tmp_path):
    return tmp_path / "fit.pt"


def mlp(features=4, outputs=3, bias=True):
    return nn.Sequential(nn.Linear(3, features), nn.Tanh(), nn.Linear(features, outputs, bias)).double()


def fitted(model, likelihood, hessian, x=None, **options):
    x = torch.randn(24, 3).double() if x is None else x
    out = model(x).detach()
    y = out.argmax(1) if likelihood == "classification" else out + torch.randn_like(out)
    fit = laplace.Laplace(model, likelihood, "last_layer", hessian, **options)
    fit.fit(torch.utils.data.DataLoader(torch.utils.data.TensorDataset(x, y), 16))
    return fit


def their_moments(fit, x=X):
    jacobians, mean = fit.backend.last_layer_jacobians(torch.as_tensor(x))
    return mean.numpy(), fit.functional_variance(jacobians).detach().numpy()


def assert_as_in_the_library(net, fit, covariance="auto"):
    (mean, cov), out = their_moments(fit), pfp.propagate(net, X, covariance)
    np.testing.assert_allclose(out.mean, mean, atol=1e-12)
    np.testing.assert_allclose(out.var, np.einsum("bii->bi", cov), rtol=1e-9)
    if covariance != "diagonal":
        np.testing.assert_allclose(out.cov, cov, atol=1e-9 * cov.max())


def imports(model, fit, path, convention=None, **options):
    """Live, and from a file into the module and into a network."""
    torch.save({"model": model.state_dict(), "laplace": fit.state_dict()}, path)
    return [
        pfp.from_torch(model, (3,), posterior=fit, **options),
        pfp.import_checkpoint(path, model, input_shape=(3,), convention=convention, **options),
        pfp.import_checkpoint(path, pfp.from_torch(model, (3,)), convention=convention, **options),
    ]


@on_both_hessians
@pytest.mark.parametrize("likelihood", ["classification", "regression"])
@pytest.mark.parametrize("bias", [True, False])
def test_every_mode_gives_the_librarys_covariance(path, hessian, likelihood, bias):
    noise = {"sigma_noise": 0.4} if likelihood == "regression" else {}
    fit = fitted(model := mlp(bias=bias), likelihood, hessian, prior_precision=0.3, temperature=1.7, **noise)
    for net in imports(model, fit, path, "laplace", task="regression" if noise else None):
        assert "The correlations of 2.weight" in str(net.report) and net.report.convention == "laplace"
        for covariance in COVARIANCES:
            assert_as_in_the_library(net, fit, covariance)


@pytest.mark.parametrize(
    ("hessian", "options"),
    [
        ("kron", {"prior_precision": torch.tensor([0.2, 5.0])}),
        ("full", {"prior_precision": torch.linspace(0.1, 3, 15)}),
        ("kron", {"backend": laplace.curvature.CurvlinopsEF}),
        ("full", {"backend": laplace.curvature.EFInterface}),
        ("kron", {"damping": True}),
        ("kron", {"last_layer_name": "2", "prior_mean": 1.0}),
    ],
)
def test_the_librarys_options(path, hessian, options):
    fit = fitted(model := mlp(), "regression", hessian, sigma_noise=0.5, **options)
    for net in imports(model, fit, path, "laplace-ef" if "backend" in options else "laplace", task="regression"):
        assert_as_in_the_library(net, fit)


@pytest.mark.parametrize("hessian", ["kron", "diag"])
def test_a_fit_for_another_task_is_not_read_as_classes_in_silence(path, hessian):
    fit = fitted(model := mlp(), "regression", hessian)
    assert {net.head.name for net in imports(model, fit, path)} == {"regression"}
    with pytest.warns(UserWarning, match="likelihood is 'regression'.*Give task='regression'"):
        pfp.from_torch(model, (3,), posterior=fit, task="classes")


def test_the_output_mode_says_when_a_later_layer_makes_it_drop_the_correlations():
    net = pfp.from_torch(model := mlp(), (3,), posterior=fitted(model, "classification", "kron"))
    cooled = pfp.Network([*net, layers.Normalize(0, 2)], (3,))
    np.testing.assert_allclose(pfp.propagate(cooled, X).cov, pfp.propagate(net, X).cov / 4)
    with pytest.warns(UserWarning, match="only if that layer is the last"):
        pfp.propagate(cooled, X, "output")


def test_a_live_fit_keeps_its_damping():
    fit = fitted(model := mlp(), "classification", "kron", prior_precision=2.0)
    undamped, fit.H.damping = their_moments(fit)[1], True
    assert not np.allclose(their_moments(fit)[1], undamped, rtol=0.01)
    assert_as_in_the_library(pfp.from_torch(model, (3,), posterior=fit), fit)


@on_both_hessians
@pytest.mark.parametrize(("features", "bias"), [(1, False), (1, True), (4, True)])
def test_one_target(path, hessian, features, bias):
    backend = laplace.curvature.GGNInterface if hessian == "full" else None  # the default fails on these in float64
    fit = fitted(model := mlp(features, 1, bias), "regression", hessian, last_layer_name="2", backend=backend)
    for net in imports(model, fit, path):
        assert_as_in_the_library(net, fit)


@pytest.mark.parametrize("hessian", ["kron", "full", "diag"])
@pytest.mark.parametrize("noise", [0.4, torch.tensor([0.2, 0.5, 2.0]).double()], ids=["one", "by-target"])
def test_a_regressor_predicts_with_the_fits_noise(path, hessian, noise):
    if isinstance(noise, float):
        fit = fitted(model := mlp(), "regression", hessian, sigma_noise=noise)
    else:
        fit = fitted(model := mlp(), laplace.likelihoods.GaussianLikelihood(sigma_noise=noise), hessian)
    variance = np.einsum("bii->bi", fit(torch.tensor(X), pred_type="glm")[1].numpy()) + np.asarray(noise) ** 2
    for net in imports(model, fit, path, "laplace", task="regression"):
        np.testing.assert_allclose(pfp.predict(pfp.propagate(net, X)).var, variance, rtol=1e-9)


@on_both_hessians
def test_our_draws_are_distributed_as_the_librarys(hessian):
    fit, n = fitted(model := mlp(), "classification", hessian, prior_precision=0.3), 20_000
    weights, features = fit.sample(n).numpy(), model[:2](torch.tensor(X)).detach().numpy()
    theirs = features @ weights[:, :12].reshape(n, 3, 4).swapaxes(1, 2) + weights[:, None, 12:]
    ours = pfp.sample(pfp.from_torch(model, (3,), posterior=fit), X, n)
    # Products of all outputs of all examples, since a draw is one network for the whole batch.
    centred = [(draws - their_moments(fit)[0]).reshape(n, -1) for draws in (ours, theirs)]
    for first, second in (centred, [each[:, :, None] * each[:, None] for each in centred]):
        standard_error = np.sqrt((first.var(axis=0) + second.var(axis=0)) / n)
        assert_near(first.mean(axis=0), second.mean(axis=0), STANDARD_ERRORS * standard_error)


@on_both_hessians
def test_float32_holds_where_the_prior_is_far_wider_than_the_posterior(hessian):
    x = torch.randn(64, 3).double()
    fit = fitted(model := mlp(24), "regression", hessian, x, sigma_noise=0.01, prior_precision=0.01)
    mean, cov = their_moments(fit, x)
    found = pfp.compile(pfp.from_torch(model, (3,), posterior=fit, task="regression"))(x)
    assert_within_tolerance(found, pfp.Gaussian(mean, np.einsum("bii->bi", cov), cov))


def test_a_large_kronecker_fit_never_builds_its_matrix():
    fit = fitted(model := mlp(512, 100), "regression", "kron", backend=laplace.curvature.CurvlinopsEF)
    tracemalloc.start()
    net = pfp.from_torch(model, (3,), posterior=fit, task="regression")
    out, draws = pfp.propagate(net, X[:1]), pfp.sample(net, X, 4)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 100e6 and draws.shape == (4, 5, 100)  # the matrix would take 21 GB
    np.testing.assert_allclose(out.cov, their_moments(fit, X[:1])[1], atol=1e-9 * out.var.max())


def test_a_named_architecture_and_a_factor(path):
    model = nn.Sequential(nn.Flatten(), nn.Linear(784, 4), nn.ReLU(), nn.Linear(4, 3)).double()
    fit = fitted(model, "classification", "full", x := torch.rand(8, 1, 28, 28).double())
    torch.save({"model": model.state_dict(), "laplace": fit.state_dict()}, path)
    net = pfp.import_checkpoint(path, "mlp", rescale=0.25)
    assert isinstance(net[-1], layers.Dense) and net.report.deterministic == ("1.weight", "1.bias")
    np.testing.assert_allclose(pfp.propagate(net, x).cov, their_moments(fit, x)[1] / 4, atol=1e-12)


on_every_hessian = pytest.mark.parametrize("hessian", ["diag", "kron", "full"])


def fit_to(model, x, weights, hessian, **options):
    fit = laplace.Laplace(model, "classification", weights, hessian, prior_precision=0.3, **options)
    fit.fit(torch.utils.data.DataLoader(torch.utils.data.TensorDataset(x, torch.arange(len(x)) % 3), 16))
    return fit


def assert_as_the_fit(net, x, fit, its_input):
    jacobians = fit.backend.last_layer_jacobians if isinstance(fit, laplace.LLLaplace) else fit.backend.jacobians
    (slopes, mean), out = jacobians(its_input), pfp.propagate(net, x, "output")
    cov = fit.functional_variance(slopes).detach().numpy()
    np.testing.assert_allclose(out.mean, mean.detach(), atol=1e-12)
    np.testing.assert_allclose(out.cov, cov, atol=1e-9 * cov.max())


HEADS = {
    "all of a Linear": lambda model: (model[4], 4, "all", {}),
    "a copy of it": lambda model: (copy.deepcopy(model[4]), 4, "all", {}),
    "a Linear, by name": lambda model: (model[4], 4, "last_layer", {"last_layer_name": ""}),
    "a wrapped Linear": lambda model: (nn.Sequential(nn.Identity(), model[4]), 4, "last_layer", {}),
    "a small head": lambda model: (nn.Sequential(*model[2:]), 2, "last_layer", {}),
}


def deep():
    """Its last layer has the size of the others."""
    return nn.Sequential(*mlp(3, 3), nn.Tanh(), nn.Linear(3, 3)).double()


@on_every_hessian
@pytest.mark.parametrize("kind", HEADS)
def test_a_fit_on_features_imports_with_its_head_or_with_the_whole_model(path, hessian, kind):
    head, start, weights, options = HEADS[kind](model := deep())
    backbone, x = model[:start].requires_grad_(False), torch.tensor(X)
    fit = fit_to(head, backbone(torch.randn(16, 3).double()), weights, hessian, **options)
    torch.save({"model": model.state_dict(), "laplace": fit.state_dict()}, path)
    assert_as_the_fit(pfp.from_torch(head, (3,), posterior=fit), backbone(x), fit, backbone(x))
    assert_as_the_fit(pfp.from_torch(model, (3,), posterior=fit), x, fit, backbone(x))
    assert_as_the_fit(pfp.import_checkpoint(path, deep(), input_shape=(3,), convention="laplace"), x, fit, backbone(x))
    for other in (deep(), deep()[4]):
        with pytest.raises(pfp.PfpError, match="of another model"):
            pfp.from_torch(other, (3,), posterior=fit)


class Transformer(nn.Module):
    def __init__(self):
        super().__init__()
        self.embedding, self.head = nn.Embedding(9, 4), nn.Linear(4, 3)
        self.encoder = nn.TransformerEncoderLayer(4, 2, 8, batch_first=True)

    def features(self, tokens):
        return self.encoder(self.embedding(tokens)).mean(1)

    def forward(self, tokens):
        return self.head(self.features(tokens))


@on_every_hessian
def test_the_last_layer_of_a_model_that_cannot_be_traced_imports_alone(path, hessian):
    model, tokens = Transformer().double().eval(), torch.randint(9, (16, 5))
    fit, features = fit_to(model, tokens, "last_layer", hessian), model.features(tokens).detach()
    torch.save(fit.state_dict(), path)
    assert_as_the_fit(pfp.from_torch(model.head, (4,), posterior=fit), features, fit, tokens)
    assert_as_the_fit(pfp.import_checkpoint(path, model.head, input_shape=(4,)), features, fit, tokens)


def test_a_fit_is_refused_with_another_backbone_or_another_head():
    fit = fitted(model := mlp(), "classification", "kron")
    for position in (0, 2):
        (other := copy.deepcopy(model))[position].reset_parameters()
        with pytest.raises(pfp.PfpError, match="of another model"):
            pfp.from_torch(other, (3,), posterior=fit)


def test_a_file_of_all_weights_may_be_damped_so_the_convention_is_asked_for(path):
    layer, x = nn.Linear(3, 3).double(), torch.tensor(X)
    fit = fit_to(layer, x, "all", "kron", damping=True)
    assert_as_the_fit(pfp.from_torch(layer, (3,), posterior=fit), x, fit, x)
    torch.save(fit.state_dict(), path)
    with pytest.raises(pfp.PfpError, match="does not record its damping"):
        pfp.import_checkpoint(path, layer, input_shape=(3,))


def test_a_heteroscedastic_fit_is_read_from_its_file_as_it_is_live(path):
    class Heteroscedastic(nn.Module):
        def __init__(self):
            super().__init__()
            self.body = mlp(outputs=2)

        def forward(self, x):
            first, second = self.body(x).chunk(2, 1)
            return torch.cat([first, nn.functional.softplus(second)], 1)

    fit = laplace.Laplace(model := Heteroscedastic(), "heteroscedastic_gaussian", "all", "diag")
    fit.fit(torch.utils.data.DataLoader(torch.utils.data.TensorDataset(x := torch.tensor(X), x[:, :1]), 5))
    torch.save({"model": model.state_dict(), "laplace": fit.state_dict()}, path)
    net = pfp.import_checkpoint(path, Heteroscedastic(), input_shape=(3,), task="regression")
    live = pfp.from_torch(model, (3,), posterior=fit, task="regression")
    np.testing.assert_allclose(*(pfp.predict(pfp.propagate(each, X)).var for each in (net, live)), rtol=1e-6)
    with pytest.raises(pfp.PfpError, match="Give the torch module"):
        pfp.import_checkpoint(path, "mlp", task="regression")


def test_the_fits_means_show_which_layer_of_its_size_is_the_last(path):
    fit = fitted(model := deep(), "classification", "kron")
    for net in imports(model, fit, path):
        assert_as_in_the_library(net, fit)
    torch.save(fit.state_dict(), path)
    with pytest.warns(UserWarning, match="The file lacks 0.weight"):
        assert_as_in_the_library(pfp.import_checkpoint(path, model, input_shape=(3,)), fit)


@pytest.mark.parametrize(
    ("weights", "hessian", "name"),
    [
        ("all", "kron", "KronLaplace"),
        ("all", "full", "FullLaplace"),
        ("subnetwork", "full", "FullSubnetLaplace"),
        ("last_layer", "gp", "FunctionalLLLaplace"),
    ],
)
def test_other_correlated_fits_are_refused_by_name(path, weights, hessian, name):
    options = {"subnetwork": {"subnetwork_indices": torch.tensor([1, 7])}, "last_layer": {"n_subset": 4}}
    fit = laplace.Laplace(model := mlp(), "regression", weights, hessian, **options.get(weights, {}))
    fit.fit(torch.utils.data.DataLoader(torch.utils.data.TensorDataset(*torch.randn(2, 8, 3).double()), 8))
    with pytest.raises(pfp.PfpError, match=f"{name} is not diagonal.*'last_layer'"):
        pfp.from_torch(model, (3,), posterior=fit)
    torch.save({"model": model.state_dict(), "laplace": fit.state_dict()}, path)
    with pytest.raises(pfp.PfpError, match=f"'{name}' whose posterior is not diagonal"):
        pfp.import_checkpoint(path, model, input_shape=(3,))


@on_both_hessians
def test_a_live_fit_must_be_fitted_and_of_this_module(hessian):
    model = mlp()
    with pytest.raises(pfp.PfpError, match="not been fitted"):
        pfp.from_torch(model, (3,), posterior=laplace.Laplace(model, "regression", "last_layer", hessian))
    with pytest.raises(pfp.PfpError, match="very module"):
        pfp.from_torch(mlp(), (3,), posterior=fitted(model, "regression", hessian))
    with pytest.raises(pfp.PfpError, match="correlated, so it takes only vectors"):
        pfp.from_torch(model, (2, 3), posterior=fitted(model, "regression", hessian))


@pytest.mark.parametrize(
    ("hessian", "change", "message"),
    [
        ("kron", {"prior_precision": torch.tensor([-1e3])}, "not positive definite"),
        ("full", {"prior_precision": torch.tensor([-1e3])}, "not positive definite"),
        ("kron", {"temperature": 0.0}, "not positive definite"),
        ("full", {"temperature": 0.0}, "not positive definite"),
        ("kron", {"prior_precision": torch.ones(15)}, "one for each tensor, but this has 15"),
        ("kron", {"H": [[torch.eye(4), torch.eye(3)], [torch.eye(3)]]}, "Kronecker factors have the sizes"),
        ("kron", {"H": [[torch.ones(3, 4), torch.eye(4)], [torch.eye(3)]]}, "must be a square matrix"),
        ("kron", {"H": [[torch.eye(3), torch.eye(4)]]}, r"lacks 'laplace\.H\.1\.0'"),
        ("full", {"H": torch.eye(14)}, r"Hessian has shape \(14, 14\)"),
        ("full", {"H": torch.full((15, 15), torch.nan)}, "NaN"),
    ],
)
def test_a_damaged_fit_is_refused(path, hessian, change, message):
    fit = fitted(model := mlp(), "regression", hessian)
    torch.save({"model": model.state_dict(), "laplace": fit.state_dict() | change}, path)
    with pytest.raises(pfp.PfpError, match=message):
        pfp.import_checkpoint(path, model, input_shape=(3,))
