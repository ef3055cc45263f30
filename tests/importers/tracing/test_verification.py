"""An import gives the module's own value: after writes in place, in its modes, in any spelling and any wrapper."""

import numpy as np
import pytest
import torch
from numpy.testing import assert_allclose
from torch import nn
from torch.nn import functional as F
from torch_uncertainty.methods.mc_dropout import mc_dropout

import pfplab as pfp
from pfplab import layers
from tests.importers.test_live import (  # noqa: F401
    IMAGE,
    Custom,
    assert_same_distribution,
    custom,
    first,
    library_layers,
    mlp,
    seeded,
)

pytestmark = pytest.mark.filterwarnings("ignore:Nothing is random", "ignore:Dropout was left out")


def writing(write):
    """A forward that calls ``write(h)`` on a convolution's output, and then uses all of it and an earlier view."""

    def forward(m, x):
        flat = (h := m.conv(x)).flatten(1)
        write(h)
        return flat + h.tanh().flatten(1)

    return forward


def add_to_a_channel(h):
    h[:, 1] += 2


def overwrite(h):
    h[:, :1, 1:3] = h[:, 1:, 2:].sigmoid()
    h[:, 1, 0] = 0.5


FORWARDS = {
    "relu-after-idle-dropout": lambda m, x: (h := m.conv(x)) + F.dropout(h, 0.5, False).relu_().tanh(),
    "write-to-a-reshape": writing(lambda h: h.view(len(h), -1).relu_()),
    "write-to-a-transpose": writing(lambda h: h.permute(0, 2, 3, 1).mul_(torch.tensor([2.0, -1.0]))),
    "write-to-data": writing(lambda h: h.data.clamp_(-0.2, 0.2)),
    "write-to-a-block": writing(lambda h: h[:, :, 1:3, 2:].relu_()),
    "write-to-a-chunk": writing(lambda h: h.flatten(1).chunk(4, 1)[2].zero_()),
    "add-to-a-channel": writing(add_to_a_channel),
    "overwrite": writing(overwrite),
    "negative-divisor": lambda m, x: x / -2,
    "factors": lambda m, x: x * torch.tensor([0.0, -3.0]).view(2, 1, 1) / torch.tensor([-1.0, 2.0]).view(2, 1, 1),
    "mean-image": lambda m, x: (x - torch.arange(16.0).view(4, 4)) * torch.arange(4),
    "temperature": lambda m, x: (z := x.flatten(1)) / torch.tensor([1.5]).unsqueeze(1).expand(*z.shape),
    "negative-axes": lambda m, x: x.flatten(2).permute(0, -1, 1).mT.movedim(1, -1).swapaxes(1, 2),
    "numpy-keywords": lambda m, x: torch.concatenate([x.mean(axis=2, keepdims=True), x], axis=2).softmax(axis=1),
    "keyword-input": lambda m, x: torch.add(input=torch.relu(input=x), other=torch.flatten(input=x, start_dim=3)),
    "keyword-layer": lambda m, x: F.conv2d(input=m.norm(input=x), weight=m.conv.weight),
    "forward-method": lambda m, x: m.conv.forward(x).view_as(x).type_as(x),
    "stack": lambda m, x: torch.stack([x.amin(1), x.min(1).values.abs()], dim=-1),
    "matrix": lambda m, x: torch.max(x, torch.tensor(0.1)) @ m.conv.weight.flatten()[:12].view(4, 3),
    "repeat": lambda m, x: x + x.mean((2, 3), keepdim=True).expand_as(x) + x[..., :2].repeat(1, 1, 1, 2),
}


@pytest.mark.parametrize("name", FORWARDS)
def test_the_network_gives_pytorchs_value(name):
    model, x = custom(FORWARDS[name]), torch.randn(7, *IMAGE)
    ours = np.asarray(pfp.sample(pfp.from_torch(model, IMAGE), x, n=1))
    with torch.no_grad():
        assert_allclose(ours.ravel(), model.eval()(x).ravel(), atol=1e-5)


@pytest.mark.parametrize(
    ("tail", "task"),
    [(lambda z: z.flatten(2).log_softmax(-1), None), (lambda z: z[:, :, :1, :1].log_softmax(1).squeeze(), "classes")],
)
def test_a_final_log_softmax_on_any_axis_is_left_out(tail, task):
    model, x = custom(lambda m, x: tail(m.conv(x))), torch.randn(7, *IMAGE)
    net = pfp.from_torch(model, IMAGE)
    assert net.head.name == task
    assert_allclose(torch.tensor(pfp.propagate(net, x).mean).log_softmax(-1), model(x).detach(), atol=1e-5)


@pytest.mark.filterwarnings("ignore:`torch.jit.script` is deprecated")
def test_what_only_large_inputs_show_is_caught():
    def limit(x: torch.Tensor) -> None:
        x.clamp_(-50, 50)

    unseen = torch.jit.script(limit)
    with pytest.raises(pfp.PfpError, match="inputs of size 1000, its output differs"):
        pfp.from_torch(Custom(lambda m, x: [unseen(x), m.net(x) + x[:, :2]][1], net=mlp()), (3,))


def test_rounding_that_large_inputs_magnify_is_no_difference():
    model = nn.Sequential(nn.Linear(64, 512), nn.Tanh(), nn.Linear(512, 2))
    model[0].weight.data *= 30
    assert pfp.from_torch(model, (64,)).report.verification < 1e-5


def test_rounding_that_a_norm_magnifies_is_no_difference_but_a_small_error_is():
    model = Custom(lambda m, x: m.net((x - 288) / 10), net=nn.Sequential(nn.LayerNorm(16), nn.Linear(16, 3)))
    x = 288 + 10 * torch.randn(4, 16)
    assert_allclose(pfp.propagate(pfp.from_torch(model, (16,)), x).mean, model(x).detach(), atol=1e-4)
    with pytest.raises(pfp.PfpError, match="differs"):
        pfp.from_torch(Custom(lambda m, x: m.net(x) * (1 + len(x) / 4000), net=mlp()), (3,))


def test_a_bayesian_layer_is_known_when_called_by_its_forward():
    model = Custom(lambda m, x: first(m.fc.forward(x)), fc=library_layers("Reparameterization", True)[1])
    x = torch.randn(2, 2)
    assert_same_distribution(pfp.from_torch(model, (2,)), x, lambda: model(x))


def two_dropouts():
    return nn.Sequential(
        nn.Linear(3, 8), nn.Dropout(0.5), nn.Linear(8, 8), nn.BatchNorm1d(8), nn.Dropout(0.1), nn.Linear(8, 2)
    )


def rates(net):
    return [layer.p for _, layer in net.walk() if isinstance(layer, layers.Dropout)]


@pytest.mark.parametrize("dropout", [None, True])
def test_only_the_dropout_in_training_mode_stays_on(dropout):
    model, x = two_dropouts().eval(), torch.randn(2, 3)
    model[4].train()
    for module in (model, nn.Sequential(model)):
        net = pfp.from_torch(module, (3,), dropout=dropout)
        assert rates(net) == [0.1] and net.report.convention == "Monte-Carlo dropout"
    assert_same_distribution(net, x, lambda: model(x))
    assert not rates(pfp.from_torch(model, (3,), dropout=False))


def test_dropout_true_keeps_all_unless_the_modes_differ():
    model = two_dropouts()
    assert rates(pfp.from_torch(model, (3,), dropout=True)) == [0.5, 0.1] and not rates(pfp.from_torch(model, (3,)))
    model[4].eval()
    assert rates(pfp.from_torch(model, (3,), dropout=True)) == [0.5]
    assert rates(pfp.from_torch(nn.Sequential(model.eval()), (3,), dropout=True)) == [0.5, 0.1]


def test_with_dropout_the_forward_runs_in_the_mode_that_it_was_left_in():
    def forward(m, x):
        return x + F.dropout(x, 0.2, inplace=True).tanh() if m.training else -x

    model, x = Custom(forward), torch.randn(2, 3)
    assert_same_distribution(pfp.from_torch(model, (3,), dropout=True), x, lambda: model(x.clone()))


def test_a_batch_norm_that_was_put_in_training_mode_is_refused():
    model = two_dropouts().eval()
    model[3].train()
    with pytest.raises(pfp.PfpError, match=r"rest of the batch.*eval\(\)"):
        pfp.from_torch(model, (3,))


@pytest.mark.parametrize(("last_layer", "expected"), [(False, [0.5, 0.1]), (True, [0.1])])
def test_torch_uncertaintys_mc_dropout(last_layer, expected):
    model, x = mc_dropout(two_dropouts(), 1, last_layer), torch.randn(2, 3)
    net = pfp.from_torch(model, (3,))
    assert rates(net) == expected and all(part.training for part in model.modules())
    assert_same_distribution(net, x, lambda: model.eval()(x))
    assert rates(pfp.from_torch(nn.Sequential(mc_dropout(two_dropouts(), 4, last_layer)), (3,))) == expected


def test_a_compiled_module_is_read_without_compiling_it():
    def refuse(*_):
        raise AssertionError("compiled")

    model, x = mlp(), torch.randn(2, 3)
    expected = pfp.propagate(pfp.from_torch(model, (3,), posterior={"0.weight": 0.1}), x)
    wrapped = torch.compile(model, backend=refuse)
    model.compile(backend=refuse)
    for module, prefix in (
        (wrapped, ""),
        (wrapped, "_orig_mod."),
        (model, ""),
        (nn.Sequential(wrapped), "0._orig_mod."),
    ):
        found = pfp.propagate(pfp.from_torch(module, (3,), posterior={f"{prefix}0.weight": 0.1}), x)
        assert_allclose([found.mean, found.var], [expected.mean, expected.var])


class MyDropout(nn.Module):
    def __init__(self, always):
        super().__init__()
        self.always = always

    def forward(self, x):
        return x * (torch.rand_like(x) > 0.2) / 0.8 if self.always or self.training else x


@pytest.mark.parametrize("always", [True, False])
def test_a_dropout_of_ones_own_is_held_to_its_masks(always):
    model = Custom(lambda m, x: x + m.conv(m.drop(x)), drop=MyDropout(always), conv=nn.Conv2d(2, 2, 1))
    x = torch.randn(1, *IMAGE)
    assert_same_distribution(pfp.from_torch(model, IMAGE, layers={MyDropout: layers.Dropout(0.2)}), x, lambda: model(x))
    for wrong in (layers.Dropout(0.22), layers.Dropout2d(0.2)):
        with pytest.raises(pfp.PfpError, match="masks have another mean or variance"):
            pfp.from_torch(model, IMAGE, layers={MyDropout: wrong})


@pytest.mark.parametrize(
    ("model", "message"),
    [
        (lambda: Custom(writing(lambda h: h[:, :, ::2].relu_()), conv=nn.Identity()), "entries that form no block"),
    ],
)
def test_a_refusal_names_the_cause_and_not_the_shape(model, message):
    with pytest.raises(pfp.PfpError, match=message) as refusal:
        pfp.from_torch(model(), (4, 3))
    assert "input_shape" not in str(refusal.value) and "first axis" not in str(refusal.value)


def test_the_imports_own_inputs_raise_no_warning_about_their_scale(recwarn):
    pfp.from_torch(Custom(lambda m, x: m.net((x - 100) / 0.1), net=mlp()), (3,), posterior={"net.0.bias": 1})
    assert not recwarn.list


def test_dropouts_of_ones_own_follow_their_modes():
    model = nn.Sequential(MyDropout(False), nn.Linear(3, 3), MyDropout(False)).eval()
    given = {MyDropout: layers.Dropout(0.2)}
    assert rates(pfp.from_torch(model, (3,), layers=given)) == [0.2, 0.2]
    model[2].train()
    net, x = pfp.from_torch(model, (3,), layers=given), torch.randn(2, 3)
    assert [type(layer) for layer in net] == [layers.Dense, layers.Dropout]
    assert_same_distribution(net, x, lambda: model(x))
    assert not rates(pfp.from_torch(model, (3,), layers=given, dropout=False))


def test_dropout_true_leaves_out_what_else_a_forward_does_in_training():
    def forward(m, x):
        out = m.a(F.dropout(x, 0.3, m.training))
        return (out + torch.randn_like(out), x) if m.training else 100 + 50 * out

    model, x = Custom(forward, a=nn.Linear(3, 2)), torch.randn(2, 3)
    with pytest.warns(UserWarning, match="drawn in training mode.* left out: in Custom"):
        net = pfp.from_torch(model, (3,), dropout=True)
    assert_same_distribution(net, x, lambda: 100 + 50 * model.a(F.dropout(x, 0.3)))


def test_dropout_true_warns_that_drop_path_is_left_out_and_keeps_the_other_dropouts():
    def drop_path(m, x):
        return x * x.new_empty(len(x), 1).bernoulli_(0.8) / 0.8 if m.training else x

    def dropout(m, x):
        return F.dropout(x, 0.3) if m.training else x

    model, x = nn.Sequential(nn.Linear(3, 2), Custom(drop_path), Custom(dropout)), torch.randn(2, 3)
    with pytest.warns(UserWarning, match=r"drawn in training mode.* left out: in 1 \(Custom\)"):
        net = pfp.from_torch(model, (3,), dropout=True)
    assert_same_distribution(net, x, lambda: F.dropout(model[0](x), 0.3))
