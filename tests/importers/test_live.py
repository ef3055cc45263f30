import contextlib
import copy
import warnings
from importlib import import_module

import numpy as np
import pytest
import torch

import pfplab as pfp
from pfplab import layers

nn, F = torch.nn, torch.nn.functional
DRAWS = 400
IMAGE = (2, 4, 4)


@pytest.fixture(autouse=True)
def seeded():
    torch.manual_seed(0)


class Custom(nn.Module):
    def __init__(self, forward, **parts):
        super().__init__()
        self.steps = forward
        for name, part in parts.items():
            setattr(self, name, part)

    def forward(self, x):
        return self.steps(self, x)


def mlp():
    return nn.Sequential(nn.Linear(3, 4), nn.Tanh(), nn.Linear(4, 2))


def assert_same_distribution(net, x, draw, counts=(DRAWS, 4000)):
    with torch.no_grad():
        theirs = np.stack([np.asarray(draw()) for _ in range(counts[0])])
    ours = np.asarray(pfp.sample(net, x, n=counts[1], progress=False))
    for statistic in (lambda s: s, lambda s: (s - s.mean(0)) ** 2):
        a, b = statistic(ours), statistic(theirs)
        error = np.sqrt(a.var(0) * (1 / len(a) + 1 / len(b)))
        assert (np.abs(a.mean(0) - b.mean(0)) < 4.5 * error).all()


def library_layers(library, bias):
    """A convolution and a dense layer whose stored scales are near zero, where the formulas differ most."""
    if library in ("Reparameterization", "Flipout"):
        lib = import_module("bayesian_torch.layers")
        options = {"posterior_rho_init": 0.0, "bias": bias}
        return getattr(lib, f"Conv2d{library}")(2, 2, 3, stride=2, **options), getattr(lib, f"Linear{library}")(
            2, 2, **options
        )
    if library == "blitz":
        lib, options = import_module("blitz.modules"), {"posterior_rho_init": 0.0, "bias": bias}
        return lib.BayesianConv2d(2, 2, (3, 3), stride=2, **options), lib.BayesianLinear(2, 2, **options)
    if library == "torchbnn":
        lib = import_module("torchbnn")
        conv = nn.Sequential(lib.BayesConv2d(0, 1, 2, 2, 3, stride=2, bias=bias), lib.BayesBatchNorm2d(0, 0.3, 2))
        return conv, lib.BayesLinear(0, 1, 2, 2, bias=bias)
    lib, options = import_module("torch_uncertainty.layers.bayesian"), {"sigma_init": 0.0, "bias": bias}
    return lib.BayesConv2d(2, 2, 3, stride=2, **options), lib.BayesLinear(2, 2, **options)


def first(output):
    return output[0] if isinstance(output, tuple) else output


@pytest.mark.parametrize("bias", [True, 0])
@pytest.mark.parametrize("library", ["Reparameterization", "Flipout", "blitz", "torchbnn", "torch-uncertainty"])
def test_a_librarys_layers_sample_as_they_do_in_the_library(library, bias):
    def forward(self, x):
        h = torch.tanh(first(self.conv(x)) / 4).view(x.size(0), -1)
        return first(self.fc(h)) + self.plain(h)

    conv, fc = library_layers(library, bias)
    model, x = Custom(forward, conv=conv, fc=fc, plain=nn.Linear(2, 2)), torch.randn(2, *IMAGE)
    model(x)  # leaves tensors of a graph in some layers
    state, generator = {key: value.clone() for key, value in model.state_dict().items()}, torch.get_rng_state()
    net = pfp.from_torch(model, IMAGE)
    assert model.training and torch.equal(generator, torch.get_rng_state())
    assert all(torch.equal(value, state[key]) for key, value in model.state_dict().items())
    assert net.report.deterministic == ("plain.weight", "plain.bias") and not net.report.unused + net.report.conflicts
    assert net.report.median_std["fc"] == pytest.approx(1 if library == "torchbnn" else np.log(2), abs=0.15)
    model.eval()
    assert_same_distribution(net, x, lambda: model(x))


def test_bayesian_torchs_own_resnet20(shared_data):
    model = import_module("bayesian_torch.models.bayesian.resnet_variational").resnet20().eval()
    model.load_state_dict(torch.load(shared_data / "third-party/bt_resnet20_cifar10.pth", "cpu", weights_only=True))
    with np.load(shared_data / "cifar10-jpeg/test-2000.npz") as images:
        pixels = images["x"][:1] / 255
    standardise = layers.Normalize((0.4914, 0.4822, 0.4465), (0.2023, 0.1994, 0.2010))
    x, net = torch.tensor(standardise(pixels).mean, dtype=torch.float32), pfp.from_torch(model, (3, 32, 32))
    assert not net.report.unused + net.report.warnings
    assert_same_distribution(net, x, lambda: model(x)[0], counts=(100, 200))
    with torch.no_grad():
        for name, parameter in model.named_parameters():
            if "rho" in name:
                parameter.fill_(-50)
        np.testing.assert_allclose(pfp.propagate(net.rescale(0), x, "diagonal").mean, model(x)[0], atol=1e-4)


def test_a_kl_term_beside_the_output_is_ignored():
    layer = library_layers("Flipout", True)[1]
    assert isinstance(pfp.from_torch(layer, (2,))[0].weight, pfp.Gaussian)


def test_a_frozen_layer_keeps_its_posterior_and_a_conflict_is_reported():
    layer = library_layers("blitz", True)[1]
    layer.freeze, layer.weight_mu = True, nn.Parameter(torch.zeros(2, 2))
    net = pfp.from_torch(nn.Sequential(layer), (2,))
    np.testing.assert_array_equal(net[0].weight.mean, layer.weight_sampler.mu.detach())
    assert layer.freeze and "0.weight_mu differs" in net.report.conflicts[0]


def test_a_layer_that_samples_by_another_formula_is_caught():
    layer = library_layers("blitz", True)[1]
    sampler = layer.weight_sampler
    sampler.__class__ = type("Other", (type(sampler),), {"sample": other_sample})
    with pytest.raises(pfp.PfpError, match="same noise"):
        pfp.from_torch(layer, (2,))


def test_a_layer_with_its_own_forward_is_refused_however_little_noise_it_draws():
    layer = library_layers("blitz", False)[1]
    layer.weight_rho.data.fill_(-30)
    layer.__class__ = type(
        "Own", (type(layer),), {"forward": lambda self, x: F.linear(x, self.weight_sampler.sample())}
    )
    with pytest.raises(pfp.PfpError, match="draws noise"):
        pfp.from_torch(layer, (2,))


def other_sample(self):
    self.sigma = self.rho.exp()
    self.w = self.mu + self.sigma * torch.randn_like(self.mu)
    return self.w


def residual(self, x):
    out = F.relu(self.norm(self.conv(x)), inplace=True)
    out += x
    return out.relu_()


FORWARDS = {
    "residual": residual,
    "nested": lambda m, x: x - 0.5 * ((h := m.conv(x)) + F.gelu(m.norm(h))),
    "concat": lambda m, x: torch.cat([x, F.leaky_relu(m.conv(x), 0.2), -x.sigmoid()], dim=1),
    "standardise": lambda m, x: m.conv((x - torch.tensor([1.0, 2.0]).view(2, 1, 1)) / 3 + 1),
    "max": lambda m, x: F.max_pool2d(x, 3, 2, padding=1, ceil_mode=True).flatten(1),
    "average": lambda m, x: F.avg_pool2d(x, 3, 1, 1, count_include_pad=False).mean((2, 3)),
    "adaptive": lambda m, x: F.adaptive_avg_pool2d(x, (2, 1)) + F.adaptive_avg_pool2d(x, 1),
    "axes": lambda m, x: x.permute(0, 2, 3, 1).transpose(1, -1).contiguous().view(-1, 8, 4).amax(dim=-1).softmax(1),
    "functional": lambda m, x: F.conv2d(x, weight=m.conv.weight, padding="same", dilation=2).sum(1, keepdim=True),
    "squeezed": lambda m, x: x.reshape(len(x), -1).mean(1, keepdim=True).squeeze(-1),
    "strided": lambda m, x: m.conv(x)[:, :, ::2, 1::2] + x[..., :2, -2:],
    "indexed": lambda m, x: x[:, -1, None, 1:][...].select(-1, 2).narrow(2, -2, 2)[0:],
    "one-entry": lambda m, x: (x[:, 1, 2, 3] - x.flatten(1).narrow(1, 4, 1).squeeze(1))[:, None],
    "padded": lambda m, x: nn.ConstantPad3d((0, 1, -1, 2, 3, 0), 0)(nn.ZeroPad2d((1, 0, 2, 1))(x)),
    "padded-but-not-the-batch": lambda m, x: torch.constant_pad_nd(F.pad(x.flatten(1), [2, 1, 0, 0]), (0, 1)),
}


def custom(forward):
    model = Custom(forward, conv=nn.Conv2d(2, 2, 3, padding=1), norm=nn.BatchNorm2d(2))
    model.norm(3 * torch.randn(4, *IMAGE) + 1)
    return model


@pytest.mark.parametrize("forward", FORWARDS.values(), ids=FORWARDS)
def test_a_custom_forward_gives_the_modules_output(forward):
    model, x = custom(forward), torch.randn(7, *IMAGE)
    ours = np.asarray(pfp.sample(pfp.from_torch(model, IMAGE), x, n=1))
    np.testing.assert_allclose(ours.ravel(), model.eval()(x).detach().ravel(), atol=1e-5)


@pytest.mark.parametrize(
    ("forward", "message"),
    [
        (lambda m, x: nn.Softshrink()(x), "softshrink"),
        (lambda m, x: x / m.conv(x), "division by an activation"),
        (lambda m, x: x if x.sum() > 0 else -x, "depend on the data"),
        (lambda m, x: x + torch.randn(x.shape), "draws noise"),
        (lambda m, x: F.conv2d(m.conv(x), m.conv.weight[:1]), "conv.weight is random, and is used 2 times"),
        (lambda m, x: F.conv2d(x, 2 * m.conv.weight), "computes with conv.weight"),
        (lambda m, x: x - x.mean(0), "mixes the examples"),
        (lambda m, x: x.view(2, -1, 16), "mixes the examples"),
        (lambda m, x: x / len(x), "differs"),
        (lambda m, x: (x.relu(), x.tanh()), "returns 2 tensors.*task='regression'"),
        (lambda m, x: x.exp(), "exp in Custom: pfplab has no such layer"),
        (lambda m, x: x.log_softmax(1).relu(), "only as the last"),
        (lambda m, x: x.clamp(max=torch.ones(x.shape[1:])), "one number"),
        (lambda m, x: x.view(-1, 7), "input_shape"),
        (lambda m, x: x[:64], "getitem.*for the batch"),
        (lambda m, x: x.narrow(0, 0, len(x)), "narrow.*part of the batch"),
        (lambda m, x: x[:, [1, 0], [0, 1]], r"getitem.*whole numbers.*not \(1, 0\)"),
        (lambda m, x: x.flip(0), "flip.*mixes the examples"),
        (lambda m, x: F.interpolate(x, 2, mode="bilinear", antialias=True), "antialias=True is not supported"),
        (lambda m, x: nn.ConstantPad2d(1, 0.5)(x), "not value=0.5"),
        (lambda m, x: F.pad(x, (0, 0, 0, 0, 0, 0, 1, -1)), "pads the batch"),
    ],
)
def test_what_cannot_be_imported_is_refused_by_name(forward, message):
    with pytest.raises(pfp.PfpError, match=message):
        pfp.from_torch(custom(forward), IMAGE, posterior={"conv.weight": 0.1})


def test_an_unsupported_layer_is_named():
    with pytest.raises(pfp.PfpError, match=r"softsign in 1 \(Softsign\): pfplab has no such layer"):
        pfp.from_torch(nn.Sequential(nn.Linear(3, 3), nn.Softsign()), (3,))


def test_dropout_is_left_out_unless_asked_for_and_log_softmax_gives_logits():
    model = nn.Sequential(nn.Dropout(0.25), nn.Linear(3, 2), nn.LogSoftmax(1)).eval()
    with pytest.warns(UserWarning, match="nothing is random.*dropout=True") as seen:
        net = pfp.from_torch(model, (3,))
    assert [type(layer) for layer in net] == [layers.Dense]
    assert seen[0].filename == __file__ and net.report.warnings == (str(seen[0].message),)
    assert pfp.from_torch(model, (3,), dropout=True)[0].p == 0.25
    assert pfp.from_torch(Custom(lambda _, x: F.dropout(x, 0.1, training=True)), (3,))[0].p == 0.1


def test_dropout_warns_only_where_it_seems_meant_as_the_randomness():
    model, posterior = nn.Sequential(nn.Dropout(0.25), nn.Linear(3, 2)), {"1.weight": 0.1}
    with warnings.catch_warnings(action="error"):
        pfp.from_torch(model, (3,), dropout=True)
        pfp.from_torch(model, (3,), posterior=posterior)
        pfp.from_torch(nn.Sequential(nn.Dropout(0.0), nn.Linear(3, 2)), (3,))
    with pytest.warns(UserWarning, match="nothing is random"):
        pfp.from_torch(Custom(lambda m, x: F.dropout2d(x, 0.1, m.training)), IMAGE)
    with pytest.warns(UserWarning, match="found no dropout"):
        pfp.from_torch(Custom(lambda m, x: F.dropout(x) if m.training else -x).eval(), (3,), dropout=True)


def test_flipout_warns_where_its_own_passes_differ_from_whole_weights():
    conv, x = library_layers("Flipout", False)[0], torch.ones(1, 2, 9, 9)
    model = Custom(lambda m, x: first(m.conv(x)).mean((2, 3)), conv=conv)
    with pytest.warns(UserWarning, match="Flipout, in conv, gives each position"):
        net = pfp.from_torch(model, (2, 9, 9))
    assert "Flipout, in conv" in repr(net.report) and "Flipout, in conv" in net.report._repr_html_()
    theirs = torch.stack([model(x).detach() for _ in range(DRAWS)]).var(0)
    ours = np.asarray(pfp.sample(net, x, n=DRAWS, progress=False)).var(0)
    np.testing.assert_allclose(np.log(ours / theirs.numpy()), np.log(16), atol=4.5 * np.sqrt(4 / DRAWS))  # 16 positions
    with warnings.catch_warnings(action="error"):
        pfp.from_torch(model, (2, 3, 3))  # one position
        pfp.from_torch(library_layers("Flipout", True)[1], (2,))
        pfp.from_torch(library_layers("Reparameterization", True)[0], (2, 9, 9))


@pytest.mark.parametrize("dtype", [torch.float32, torch.float64, torch.bfloat16])
def test_a_parameter_that_a_mapping_omits_is_deterministic(dtype):
    posterior = {"0.weight": torch.full((4, 3), 0.25), "2.weight": 4, "2.bias": pfp.Gaussian([1.0, 2.0], [4.0, 4.0])}
    net = pfp.from_torch(mlp().to(dtype), (3,), posterior=posterior)
    assert net.report.deterministic == ("0.bias",) and net.report.median_std == {"0": 0.5, "2": 2.0}
    assert net[2].bias.mean.tolist() == [1, 2]


def test_a_mapping_may_hold_discrete_parameters():
    weight = pfp.Discrete([-1, 0, 1], np.random.default_rng(0).dirichlet(np.ones(3), (4, 3)))
    net = pfp.from_torch(mlp(), (3,), posterior={"0.weight": weight})
    np.testing.assert_equal(net[0].weight.arrays(), weight.arrays())


@pytest.mark.parametrize(
    ("posterior", "message"),
    [({"fc.weight": 1}, "fc.weight"), ({"0.bias": -1}, "negative"), ({"0.weight": [1, 1, 1]}, "shape"), (3, "int")],
)
def test_a_bad_mapping_is_refused(posterior, message):
    with pytest.raises(pfp.PfpError, match=message):
        pfp.from_torch(mlp(), (3,), posterior=posterior)


def test_ivon_samples_as_it_does_in_the_library():
    model, x = mlp(), torch.randn(2, 3)
    groups = [{"params": model[2].parameters(), "ess": 10}, {"params": model[0].parameters()}]
    optimiser = import_module("ivon").IVON(groups, lr=0.1, ess=40, weight_decay=0.5, beta2=0.9)
    for _ in range(5):
        with optimiser.sampled_params(train=True):
            optimiser.zero_grad()
            model(x).square().mean().backward()
        optimiser.step()

    def draw():
        with optimiser.sampled_params():
            return model(x)

    assert_same_distribution(pfp.from_torch(model, (3,), posterior=optimiser), x, draw)
    with pytest.raises(pfp.PfpError, match="not this module's"):
        pfp.from_torch(mlp(), (3,), posterior=optimiser)


@pytest.mark.parametrize("weights", ["all", "last_layer", "subnetwork"])
def test_laplace_samples_as_it_does_in_the_library(weights):
    laplace, model, x = import_module("laplace"), mlp(), torch.randn(2, 3)
    options = {"subnetwork_indices": torch.tensor([20, 1, 7, 24, 25])} if weights == "subnetwork" else {}
    fit = laplace.Laplace(
        model, "regression", weights, "diag", sigma_noise=0.7, temperature=2, prior_precision=3, **options
    )
    with pytest.raises(pfp.PfpError, match="not been fitted"):
        pfp.from_torch(model, (3,), posterior=fit)
    fit.fit(torch.utils.data.DataLoader(torch.utils.data.TensorDataset(torch.randn(8, 3), torch.randn(8, 2)), 8))
    net = pfp.from_torch(model, (3,), posterior=fit)
    assert_same_distribution(net, x, iter(fit.predictive_samples(x, "nn", DRAWS)).__next__)
    with pytest.raises(pfp.PfpError, match="very module"):
        pfp.from_torch(mlp(), (3,), posterior=fit)
    with pytest.raises(pfp.PfpError, match="KronLaplace is not diagonal"):
        pfp.from_torch(model, (3,), posterior=laplace.Laplace(model, "regression", "all", "kron"))


@pytest.fixture
def pyro():
    pyro = import_module("pyro")
    with pyro.get_param_store().scope():
        yield pyro


def pyro_model(pyro):
    def forward(self, x):
        out = self.net(x)
        noise = pyro.sample("noise", pyro.distributions.HalfNormal(1.0))
        pyro.sample("y", pyro.distributions.Normal(out, noise).to_event(2), obs=torch.zeros(len(x), 2))
        return out

    model = Custom(forward, net=mlp())
    pyro.nn.module.to_pyro_module_(model)
    for layer in model.net[0], model.net[2]:
        prior = pyro.distributions.Normal(0.0, 1.0).expand(layer.weight.shape).to_event(2)
        layer.weight = pyro.nn.PyroSample(prior)
    return model


def guide_of(pyro, model, kind):
    guides = pyro.infer.autoguide
    if kind != "AutoGuideList":
        return getattr(guides, kind)(model, init_scale=0.7)
    guide = guides.AutoGuideList(model)
    guide.append(guides.AutoDelta(pyro.poutine.block(model, expose=["net.0.weight"])))
    guide.append(guides.AutoNormal(pyro.poutine.block(model, hide=["net.0.weight"]), init_scale=0.7))
    return guide


def train(pyro, model, guide, x):
    pyro.infer.SVI(model, guide, pyro.optim.Adam({"lr": 0.2}), pyro.infer.Trace_ELBO()).step(x)


@pytest.mark.parametrize("trained", [False, True])
@pytest.mark.parametrize("kind", ["AutoNormal", "AutoDiagonalNormal", "AutoGuideList"])
def test_a_store_restored_after_the_guide_ran_counts_as_it_does_in_pyro(pyro, kind, trained):
    model, x, store = pyro_model(pyro), torch.randn(2, 3), pyro.get_param_store()
    model.net[2].bias = pyro.nn.PyroParam(torch.zeros(2))
    guide = guide_of(pyro, model, kind)
    train(pyro, model, guide, x) if trained else guide(x)
    state, own = store.get_state(), copy.deepcopy(guide.state_dict())
    state["params"] = {name: torch.randn_like(value).requires_grad_() for name, value in state["params"].items()}
    for name in (name for name in state["params"] if "scale" in name):
        state["constraints"][name] = torch.distributions.constraints.positive  # as an older Pyro saved it
    store.set_state(state)
    with pytest.warns(UserWarning) as seen:
        net = pfp.from_torch(model, (3,), posterior=guide)
    assert "The store's were taken" in str(seen[0].message) and "Pyro ignores" in str(seen[1].message)
    assert all(torch.equal(value, own[key]) for key, value in guide.state_dict().items())
    assert all(value is state["params"][name] for name, value in store.named_parameters())
    np.testing.assert_array_equal(net[2].bias, state["params"]["net.2.bias"].detach())
    if kind == "AutoDiagonalNormal":  # its loc is an nn.Parameter
        assert "AutoDiagonalNormal.loc" in net.report.warnings[1]
    assert_same_distribution(net, x, lambda: pyro.poutine.condition(model.net, guide(x))(x))


def test_a_plain_module_that_a_restored_store_has_left_behind_is_named(pyro):
    plain, store = mlp(), pyro.get_param_store()

    def model():
        pyro.module("mine", plain)
        pyro.sample("0.bias", pyro.distributions.Normal(torch.zeros(4), 1.0).to_event())

    (guide := pyro.infer.autoguide.AutoNormal(model))()
    assert not pfp.from_torch(plain, (3,), posterior=guide).report.warnings
    state = store.get_state()
    state["params"]["mine$$$2.bias"] = torch.ones(2, requires_grad=True)
    store.set_state(state)
    with pytest.warns(UserWarning, match=r"other values for mine\$\$\$2.bias, which Pyro ignores"):
        pfp.from_torch(plain, (3,), posterior=guide)


def test_a_guide_keeps_its_values_when_another_was_trained_after_it(pyro):
    models, guides, nets, x = [pyro_model(pyro), pyro_model(pyro)], [], [], torch.randn(2, 3)
    for model in models:
        pyro.clear_param_store()
        guides.append(guide_of(pyro, model, "AutoNormal"))
        train(pyro, model, guides[-1], x)
        with warnings.catch_warnings(action="error"):
            nets.append(pfp.from_torch(model, (3,), posterior=guides[-1]))
    for expectation in pytest.warns(UserWarning, match="another guide's"), contextlib.nullcontext():
        with expectation:
            again = pfp.from_torch(models[0], (3,), posterior=guides[0])
        np.testing.assert_array_equal(pfp.sample(again, x, n=3), pfp.sample(nets[0], x, n=3))
        pyro.clear_param_store()


@pytest.mark.parametrize("kind", ["AutoNormal", "AutoDiagonalNormal", "AutoGuideList"])
def test_a_pyro_guide_samples_as_it_does_in_the_library(pyro, kind):
    model, x, plain = pyro_model(pyro), torch.randn(2, 3), mlp()
    guide = guide_of(pyro, model, kind)
    train(pyro, model, guide, x)
    plain.load_state_dict(model.net.state_dict(), strict=False)
    net, direct = (pfp.from_torch(module, (3,), posterior=guide) for module in (plain, model))
    assert net.report.unused == ("noise",) and "0.bias" in net.report.deterministic
    np.testing.assert_array_equal(pfp.sample(net, x, n=3), pfp.sample(direct, x, n=3))
    assert_same_distribution(net, x, lambda: pyro.poutine.condition(model.net, guide(x))(x))


def test_a_guide_that_is_untrained_or_not_diagonal_is_refused(pyro):
    guide = pyro.infer.autoguide.AutoMultivariateNormal(pyro_model(pyro))
    with pytest.raises(pfp.PfpError, match="never run"):
        pfp.from_torch(mlp(), (3,), posterior=guide)
    guide(torch.randn(2, 3))
    with pytest.raises(pfp.PfpError, match="AutoMultivariateNormal"):
        pfp.from_torch(mlp(), (3,), posterior=guide)
