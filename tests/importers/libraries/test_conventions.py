"""Files that the real libraries wrote, against what those libraries sample."""

import warnings

import bayesian_torch.layers
import blitz.modules
import ivon
import laplace
import numpy as np
import pyro
import pytest
import safetensors.torch
import torch
import torch_uncertainty.layers.bayesian
import torchbnn
from pyro.infer.autoguide import AutoDelta, AutoDiagonalNormal, AutoGuideList, AutoNormal
from torch import nn

import pfplab as pfp
from pfplab import layers
from pfplab.cli.model_options import open_model

SHAPE = (1, 4, 4)
X = torch.randn(3, *SHAPE, generator=torch.Generator().manual_seed(0))
LIBRARIES = ["bayesian-torch", "blitz", "torchbnn", "torch-uncertainty"]

# Files that cannot show how they were drawn or ordered. The tests of these warnings ask for them.
pytestmark = pytest.mark.filterwarnings("ignore:.*does not record (whether|the order)")


@pytest.fixture
def path(tmp_path):
    torch.manual_seed(0)
    return tmp_path / "model.pt"


def layer_types(library):
    if library == "bayesian-torch":
        found = bayesian_torch.layers

        def quiet(layer):
            layer.dnn_to_bnn_flag = True  # no KL term beside the output
            return layer

        return lambda *a: quiet(found.Conv2dReparameterization(*a)), lambda *a: quiet(found.LinearFlipout(*a))
    if library == "blitz":
        found = blitz.modules
        return lambda a, b, k: found.BayesianConv2d(a, b, (k, k)), found.BayesianLinear
    if library == "torchbnn":
        return lambda *a: torchbnn.BayesConv2d(0, 0.1, *a), lambda *a: torchbnn.BayesLinear(0, 0.1, *a)
    if library == "torch-uncertainty":
        found = torch_uncertainty.layers.bayesian
        return found.BayesConv2d, found.BayesLinear
    return nn.Conv2d, nn.Linear


def make(library=None):
    conv, dense = layer_types(library)
    norm = torchbnn.BayesBatchNorm2d(0, 0.1, 2) if library == "torchbnn" else nn.BatchNorm2d(2)
    module = nn.Sequential(conv(1, 2, 3), norm, nn.ReLU(), nn.Flatten(), dense(8, 4), nn.Linear(4, 2))
    for value in module.parameters():
        value.data.normal_(0, 0.5)  # near u = 0 the formulas differ most
    norm.running_mean.normal_()
    norm.running_var.uniform_(0.5, 2)
    return module.eval()


def template():
    one = np.ones
    head = [layers.Dense(one((4, 8)), one(4)), layers.Dense(one((2, 4)), one(2))]
    body = [layers.Conv2d(one((2, 1, 3, 3)), one(2)), layers.BatchNorm(one(2), one(2)), layers.ReLU(), layers.Flatten()]
    return pfp.Network(body + head, SHAPE)


def save(state, path, kind):
    if kind == "pt":
        torch.save(state, path)
    elif kind == "npz":
        with path.open("wb") as stream:
            np.savez_compressed(stream, **{key: np.asarray(value) for key, value in state.items()})
    else:
        safetensors.torch.save_file({key: value.clone() for key, value in state.items()}, path)


def flat(net, part):
    values = [p for _, layer in net.walk() for p in layer.parameters().values()]
    return np.concatenate(
        [getattr(p if isinstance(p, pfp.Gaussian) else pfp.Gaussian(p, 0), part).ravel() for p in values]
    )


def assert_same(net, expected, rtol=0.0):
    np.testing.assert_array_equal(flat(net, "mean"), flat(expected, "mean"))
    np.testing.assert_allclose(flat(net, "var"), flat(expected, "var"), rtol=rtol)


@pytest.mark.parametrize("library", LIBRARIES)
def test_samples_match_the_library_from_every_format(path, library):
    module, count = make(library), 600
    with torch.no_grad():
        theirs = np.stack([module(X).numpy() for _ in range(count)])
    save(module.state_dict(), path, "pt")
    net = pfp.import_checkpoint(path, template())
    ours = np.asarray(pfp.sample(net, X.numpy(), count, seed=0))
    for power in (1, 2):
        error = np.sqrt(((ours**power).var(0) + (theirs**power).var(0)) / count)
        assert (abs((ours**power).mean(0) - (theirs**power).mean(0)) < 4.5 * error).all()
    assert net.report.convention == library
    assert {"5.weight", "5.bias"} <= set(net.report.deterministic)
    assert "1.num_batches_tracked" in net.report.unused
    for kind in ("npz", "safetensors"):
        save(module.state_dict(), path, kind)
        assert_same(pfp.import_checkpoint(path, template()), net)
    safetensors.torch.save_model(module, path)  # which keeps one name of each shared tensor
    assert_same(pfp.import_checkpoint(path, template()), net)


@pytest.mark.parametrize("library", LIBRARIES)
def test_a_module_is_an_architecture_and_stays_unchanged(path, library):
    torch.save({"best": make(library).state_dict()}, path)
    expected = pfp.import_checkpoint(path, template())
    for module in (make(library), make()):
        module(X)
        before = [value.clone() for value in module.parameters()]
        net = pfp.import_checkpoint(path, module, input_shape=SHAPE)
        assert_same(net, expected, rtol=1e-5)
        assert net.report.verification < 1e-4
        assert net.report.convention == library
        assert all(map(torch.equal, before, module.parameters()))


@pytest.mark.parametrize("kind", ["pt", "safetensors"])
@pytest.mark.parametrize("dtype", [torch.float16, torch.bfloat16])
def test_wrappers_and_half_precision(path, kind, dtype):
    module = make("torchbnn").to(dtype)
    state = nn.DataParallel(module).state_dict()
    save({"epoch": 3, "state_dict": state} if kind == "pt" else state, path, kind)
    net = pfp.import_checkpoint(path, template())
    np.testing.assert_allclose(net[4].weight.std, module[4].weight_log_sigma.detach().double().exp(), rtol=1e-6)
    np.testing.assert_array_equal(net[1].running_var, module[1].running_var.float())
    assert set(net.report.median_std) == {"0", "1", "4"}


def test_blitz_conflicts_and_idle_biases_are_reported(path):
    module = layer_types("blitz")[1](3, 2, bias=False)
    torch.save(module.state_dict() | {"weight_mu": torch.zeros(2, 3)}, path)
    for architecture, shape in ((pfp.Network([layers.Dense(np.ones((2, 3)))], [3]), None), (module, [3])):
        net = pfp.import_checkpoint(path, architecture, input_shape=shape)
        np.testing.assert_array_equal(net[0].weight.mean, module.weight_sampler.mu.detach())
        assert net[0].bias is None
        assert "bias_mu" in net.report.unused
        assert "weight_mu differs from weight_sampler.mu" in repr(net.report)


def test_a_named_architecture_warns_that_a_blitz_bias_may_be_idle(path):
    torch.save(nn.Sequential(layer_types("blitz")[1](784, 2, bias=False)).state_dict(), path)
    with pytest.warns(UserWarning, match="even with bias=False"):
        pfp.import_checkpoint(path, "mlp")


def test_a_guide_state_dict_that_omits_a_parameter(path):
    module = make()

    def model():
        for name, value in list(module.named_parameters())[:-1]:
            pyro.sample(name, pyro.distributions.Normal(0.0, 1.0).expand(value.shape).to_event())

    with pyro.get_param_store().scope():
        guide = AutoNormal(model, init_scale=0.9)
        sites = pyro.poutine.trace(guide).get_trace().nodes
        torch.save({"model": module.state_dict(), "guide": guide.state_dict()}, path)
    net = pfp.import_checkpoint(path, template(), convention="pyro")
    np.testing.assert_allclose(net[4].weight.var, sites["4.weight_unconstrained"]["fn"].variance.detach(), rtol=1e-6)
    assert net.report.deterministic == ("5.bias",)
    old = pfp.import_checkpoint(path, template(), convention="pyro-exp")
    np.testing.assert_allclose(old[4].weight.std, np.expm1(0.9), rtol=1e-6)


def list_guide(points, nested=False, other=AutoNormal):
    """A guide for all parameters of `make()`, in which `points` have no variance."""
    shapes = {name: value.shape for name, value in make().named_parameters()}

    def model():
        for name, shape in shapes.items():
            pyro.sample(name, pyro.distributions.Normal(0.0, 1.0).expand(shape).to_event())

    guide = AutoGuideList(model)
    guide.append(AutoDelta(pyro.poutine.block(model, expose=points)))
    rest = pyro.poutine.block(model, hide=points)
    if nested:
        guide.append(AutoGuideList(rest))
    (guide[1] if nested else guide).append(other(rest))
    guide()
    for value in guide.parameters():
        value.data.normal_()
    return guide


@pytest.mark.filterwarnings("ignore:The file lacks 1.running_mean, 1.running_var. The")
@pytest.mark.parametrize("nested", [False, True])
@pytest.mark.parametrize("form", ["store", "state dict", "beside the model"])
def test_the_points_of_a_guide_list_are_read(path, form, nested):
    module, points = make(), ["0.weight", "0.bias", "4.bias"]
    with pyro.get_param_store().scope():
        guide = list_guide(points, nested)
        sites = pyro.poutine.trace(guide).get_trace().nodes
        saved = {"store": pyro.get_param_store().get_state(), "state dict": guide.state_dict()}
        torch.save(saved.get(form, {"model": module.state_dict(), "guide": guide.state_dict()}), path)
    drawn = [sites.get(f"{name}_unconstrained", sites[name])["fn"] for name, _ in module.named_parameters()]
    trained = template().replace(1, layers.BatchNorm(np.ones(2), np.ones(2), np.full(2, 0.5), np.full(2, 2.0)))
    for architecture, shape in ((module, SHAPE), (trained, None)):
        net = pfp.import_checkpoint(path, architecture, input_shape=shape)
        np.testing.assert_array_equal(flat(net, "mean"), torch.cat([d.mean.detach().ravel() for d in drawn]))
        np.testing.assert_allclose(flat(net, "var"), torch.cat([d.variance.detach().ravel() for d in drawn]), rtol=1e-5)


def test_a_flat_part_of_a_guide_list_is_not_passed_over(path):
    with pyro.get_param_store().scope():
        flat_part = list_guide(["0.weight"], other=AutoDiagonalNormal).state_dict()
    torch.save(flat_part | {f"2.{kind}.5.bias_unconstrained": torch.ones(2) for kind in ("locs", "scales")}, path)
    with pytest.raises(pfp.PfpError, match="AutoDiagonalNormal, whose 52 entries do not record their sites"):
        pfp.import_checkpoint(path, make(), input_shape=SHAPE)


def test_a_file_that_may_be_of_flipout_warns_unless_the_module_tells(path):
    flipout = make("bayesian-torch")
    flipout[0] = bayesian_torch.layers.Conv2dFlipout(1, 2, 3)
    flipout[0].dnn_to_bnn_flag = True
    torch.save(flipout.state_dict(), path)
    for architecture, shape, cause in (
        (template(), None, "does not record whether its convolutions use Flipout"),
        (make(), SHAPE, "does not record whether its convolutions use Flipout"),
        (flipout, SHAPE, "Flipout, in 0,"),
    ):
        with pytest.warns(UserWarning, match=cause) as seen:
            net = pfp.import_checkpoint(path, architecture, input_shape=shape, normalize=(0, 2), rescale=2)
        assert [str(each.message) for each in seen] == list(net.report.warnings) and seen[0].filename == __file__
    with warnings.catch_warnings(action="error"):
        pfp.import_checkpoint(path, make("bayesian-torch"), input_shape=SHAPE)
    save(by_hand({"conv": (2, 1, 3, 3)}, "rho"), path, "pt")
    with pytest.warns(UserWarning, match="local reparameterisation"):
        pfp.import_checkpoint(path, pfp.Network([layers.Conv2d(np.ones((2, 1, 3, 3)))], SHAPE), convention="blitz")


class Pair(nn.Module):
    def __init__(self, order):
        super().__init__()
        for name in order:
            self.add_module(name, nn.Linear(3, 3))

    def forward(self, x):
        return self.b(self.a(x).relu())


@pytest.mark.parametrize("named", [False, True])
def test_ivon_warns_where_the_order_is_assumed(path, named):
    module = Pair("ba")
    parameters = reversed(list(module.named_parameters())) if named else module.parameters()
    optimiser = ivon.IVON(parameters, lr=0.01, ess=20)
    optimiser.param_groups[0]["hess"].uniform_(0.1, 30)
    torch.save({"model": module.state_dict(), "optimizer": optimiser.state_dict()}, path)
    with warnings.catch_warnings(record=True, action="always") as seen:
        net = pfp.import_checkpoint(path, Pair("ab"), input_shape=[3])
    assert ["does not record the order" in str(each.message) for each in seen] == ([] if named else [True])
    assert_same(net, pfp.from_torch(module, [3], posterior=optimiser), rtol=1e-5)


def test_laplace_warns_unless_the_means_prove_the_order(path):
    module = Pair("ba")
    fit = laplace.DiagLaplace(module, "classification", backend=laplace.curvature.GGNInterface)
    fit.fit(torch.utils.data.DataLoader(torch.utils.data.TensorDataset(torch.randn(8, 3), torch.arange(8) % 3), 8))
    dense, expected = layers.Dense(np.ones((3, 3)), np.ones(3)), pfp.from_torch(module, [3], posterior=fit)
    torch.save(fit.state_dict(), path)
    for architecture, shape in ((Pair("ab"), [3]), (pfp.Network([dense, layers.ReLU(), dense], [3]), None)):
        with pytest.warns(UserWarning, match="does not record the order"):
            pfp.import_checkpoint(path, architecture, input_shape=shape)
    with warnings.catch_warnings(action="error"):
        assert_same(pfp.import_checkpoint(path, module, input_shape=[3]), expected, rtol=1e-5)
        torch.save({"model": module.state_dict(), "laplace": fit.state_dict()}, path)
        assert_same(pfp.import_checkpoint(path, Pair("ab"), input_shape=[3]), expected, rtol=1e-5)


@pytest.mark.parametrize("grouped", [False, True])
def test_ivon(path, grouped):
    module = make()
    named = list(module.named_parameters())
    groups = [{"params": named[1::2], "weight_decay": 0.5}, {"params": named[::2]}] if grouped else module.parameters()
    optimiser = ivon.IVON(groups, lr=0.01, ess=20, weight_decay=0.1)
    with optimiser.sampled_params(train=True):
        module(X).sum().backward()
    optimiser.step()
    for group in optimiser.param_groups:
        group["hess"].uniform_(0.1, 30)
    torch.save({"model": module.state_dict(), "optimizer": optimiser.state_dict()}, path)
    draws = []
    for _ in range(1000):
        with optimiser.sampled_params():
            draws.append(nn.utils.parameters_to_vector(module.parameters()).detach().numpy())
    for net in (pfp.import_checkpoint(path, template()), pfp.import_checkpoint(path, make(), input_shape=SHAPE)):
        np.testing.assert_allclose(flat(net, "std"), np.std(draws, 0), rtol=4.5 / np.sqrt(2 * len(draws)))


@pytest.mark.parametrize(("convention", "prior"), [("laplace", 2.0), ("laplace-ef", torch.arange(1.0, 5))])
def test_laplace(path, convention, prior):
    module = nn.Sequential(nn.Linear(3, 3), nn.ReLU(), nn.Linear(3, 1))
    data = torch.utils.data.DataLoader(torch.utils.data.TensorDataset(torch.randn(8, 3), torch.randn(8, 1)), 8)
    backend = laplace.curvature.EFInterface if convention == "laplace-ef" else laplace.curvature.GGNInterface
    fit = laplace.DiagLaplace(
        module, "regression", sigma_noise=0.5, prior_precision=prior, temperature=2, backend=backend
    )
    fit.fit(data)
    torch.save(fit.state_dict(), path)
    dense = [layers.Dense(np.ones((width, 3)), np.ones(width)) for width in (3, 1)]
    for architecture, shape in ((pfp.Network([dense[0], layers.ReLU(), dense[1]], [3]), None), (module, [3])):
        net = pfp.import_checkpoint(path, architecture, input_shape=shape, convention=convention)
        np.testing.assert_allclose(flat(net.body, "var"), fit.posterior_variance.detach(), rtol=1e-5)
        np.testing.assert_array_equal(flat(net.body, "mean"), fit.mean)
    with pytest.raises(pfp.PfpError, match="'laplace-ef' for the empirical Fisher"):
        pfp.import_checkpoint(path, module, input_shape=[3])
    full = laplace.FullLaplace(module, "regression", backend=backend)
    full.fit(data)
    torch.save(full.state_dict(), path)
    with pytest.raises(pfp.PfpError, match="'FullLaplace' whose posterior is not diagonal"):
        pfp.import_checkpoint(path, module, input_shape=[3])


@pytest.mark.parametrize("last", [None, "4"])
def test_last_layer_laplace(path, last):
    module = nn.Sequential(nn.Flatten(), nn.Linear(16, 3), nn.ReLU(), nn.Identity(), nn.Linear(3, 2))
    data = torch.utils.data.DataLoader(torch.utils.data.TensorDataset(X, torch.tensor([0, 1, 0])), 3)
    fit = laplace.DiagLLLaplace(
        module, "classification", prior_precision=2.0, last_layer_name=last, backend=laplace.curvature.GGNInterface
    )
    fit.fit(data)
    dense = [layers.Dense(np.ones(shape), np.ones(shape[0])) for shape in ((3, 16), (2, 3))]
    network = pfp.Network([layers.Flatten(), dense[0], layers.ReLU(), dense[1]], SHAPE)
    torch.save({"model": module.state_dict(), "laplace": fit.state_dict()}, path)
    nets = [pfp.import_checkpoint(path, network)]
    torch.save(fit.state_dict(), path)
    with pytest.warns(UserWarning, match="lacks 1.weight, 1.bias"):
        nets.append(pfp.import_checkpoint(path, module, input_shape=SHAPE))
    for net in nets:
        np.testing.assert_allclose(flat(net, "var"), np.r_[np.zeros(51), fit.posterior_variance.detach()], rtol=1e-5)
        np.testing.assert_array_equal(flat(net, "mean"), nn.utils.parameters_to_vector(module.parameters()).detach())
    if last is None:
        with pytest.raises(pfp.PfpError, match="2 layers of the model match"):
            pfp.import_checkpoint(
                path, nn.Sequential(nn.Linear(1, 4), nn.Linear(4, 3), nn.Linear(3, 2)), input_shape=[1]
            )


def by_hand(shapes, scale="log_sigma"):
    pairs = [(name, torch.randn(shape)) for name, shape in shapes.items()]
    return {f"{name}.weight_{key}": v for name, mean in pairs for key, v in (("mu", mean), (scale, 0 * mean + 1))}


def test_ambiguous_keys_ask_for_the_convention(path):
    save(by_hand({"fc": (2, 784)}, "sigma"), path, "pt")
    with pytest.raises(pfp.PfpError, match=r"'torch-uncertainty' for softplus.* or 'std'"):
        pfp.import_checkpoint(path, "mlp")
    for convention, std in (("std", 1), ("torch-uncertainty", 1.313262)):
        assert pfp.import_checkpoint(path, "mlp", convention=convention).report.median_std == {"fc": pytest.approx(std)}
    save(by_hand({"fc": (2, 784)}), path, "pt")
    with pytest.raises(pfp.PfpError, match="follow 'torchbnn', not 'blitz'"):
        pfp.import_checkpoint(path, "mlp", convention="blitz")


@pytest.mark.parametrize(
    "shapes",
    [
        {"entry": (3, 784), "third": (3, 3), "fourth": (3, 3), "last": (2, 3)},
        {"a": (3, 784), "down": (2, 3), "up": (3, 2), "b": (3, 3)},
    ],
)
def test_a_doubtful_order_is_asked_for(path, shapes):
    state = by_hand(shapes)
    save(state, path, "safetensors")
    with pytest.raises(pfp.PfpError, match="order is uncertain"):
        pfp.import_checkpoint(path, "mlp")
    net = pfp.import_checkpoint(path, "mlp", order=list(shapes))
    np.testing.assert_array_equal(flat(net, "mean"), torch.cat([state[f"{name}.weight_mu"].ravel() for name in shapes]))


def test_a_layer_in_an_unknown_spelling_gives_a_warning(path):
    save(by_hand({"fc1": (3, 784), "fc3": (2, 3)}) | {"fc2.W_loc": torch.ones(3, 3)}, path, "pt")
    with pytest.warns(UserWarning, match="fc2.W_loc"):
        assert pfp.import_checkpoint(path, "mlp").report.unused == ("fc2.W_loc",)


def test_a_module_takes_its_buffers_from_the_file(path):
    class Shifted(nn.Module):
        def __init__(self):
            super().__init__()
            self.fc = nn.Linear(3, 2, bias=False)
            self.register_buffer("shift", torch.tensor(0.0))

        def forward(self, x):
            return self.fc(x - self.shift)

    state = by_hand({"fc": (2, 3)}) | {"shift": torch.tensor(2.0)}
    save({"state_dict": state}, path, "pt")
    net = pfp.import_checkpoint(path, Shifted(), input_shape=[3])
    np.testing.assert_allclose(pfp.propagate(net, np.full(3, 3.0)).mean[0], state["fc.weight_mu"].sum(1), atol=1e-6)


def test_numbers_order_the_layers_of_a_sorted_file(path):
    state = by_hand({"fc1": (3, 784), "fc2": (3, 3), "fc10": (3, 3)})
    save(state, path, "safetensors")
    np.testing.assert_array_equal(pfp.import_checkpoint(path, "mlp")[-1].weight.mean, state["fc10.weight_mu"])


@pytest.mark.parametrize(("key", "message"), [("5.bias", "lacks"), ("1.running_var", "lacks"), ("4.bias_mu", "not '4")])
def test_a_missing_value_is_never_made_up(path, key, message):
    torch.save({name: value for name, value in make("torchbnn").state_dict().items() if name != key}, path)
    for architecture, shape in ((template(), None), (make(), SHAPE)):
        with pytest.raises(pfp.PfpError, match=message):
            pfp.import_checkpoint(path, architecture, input_shape=shape)


def test_the_report_is_escaped_and_printed(path, capsys):
    save(by_hand({"<b>\x1b": (2, 784)}), path, "safetensors")
    net = pfp.import_checkpoint(path, "mlp", rescale=4)
    assert net.report.median_std == {"<b>\x1b": pytest.approx(2 * np.e)}
    assert "<b>" not in net.report._repr_html_()
    assert "\x1b" not in repr(net.report)
    assert_same(open_model(str(path), "mlp", "none", None, 4), net)
    assert repr(net.report) in capsys.readouterr().err
    with pytest.raises(pfp.PfpError, match="seems to be a checkpoint"):
        open_model(str(path), None, None, None, 1)
