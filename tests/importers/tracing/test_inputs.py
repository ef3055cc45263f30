"""Modules with integer inputs, and with several inputs."""

import blitz.modules
import numpy as np
import pytest
import torch
from numpy.testing import assert_allclose
from torch import nn
from torch.nn import functional as F

import pfplab as pfp
from pfplab import layers
from pfplab.network import indices_of
from tests.importers.test_live import Custom, seeded  # noqa: F401
from tests.support import assert_matches_draws

pytestmark = pytest.mark.filterwarnings("ignore:Nothing is random")

SHAPES = [(2,), (3,)]


class Tabular(nn.Module):
    """Three categories of 4, 5 and 6 values, which `features` turns into `width` numbers."""

    def __init__(self, features, width, kind=nn.Embedding, **options):
        super().__init__()
        self.each, self.one = nn.ModuleList(kind(rows, 2, **options) for rows in (4, 5, 6)), kind(15, 2, **options)
        self.offsets, self.features, self.head = nn.Buffer(torch.tensor([0, 4, 9])), features, nn.Linear(2 + width, 2)

    def forward(self, x_num, x_cat, mask=None):
        return self.head(torch.cat([x_num, *self.features(self, x_cat)], 1))


def columns(m, x):
    return [table(x[:, i]) for i, table in enumerate(m.each)]


def in_place(m, x):
    x = x.clone()
    x += m.offsets
    return [m.one(x).sum(1)]


def batch():
    return torch.randn(6, 2), torch.randint(4, (6, 3))


def assert_is_the_module(net, model, *inputs):
    found = pfp.sample(net.rescale(0), inputs if len(inputs) > 1 else inputs[0], n=1)[0]
    assert_allclose(found, model.eval()(*inputs).detach().reshape(len(found), -1), atol=1e-5)


@pytest.mark.parametrize(
    ("features", "width"),
    [
        (columns, 6),
        (lambda m, x: [torch.stack(columns(m, x), 1).flatten(1)], 6),
        (lambda m, x: [table(part).squeeze(1) for table, part in zip(m.each, x.split(1, 1), strict=True)], 6),
        (lambda m, x: [table(column) for table, column in zip(m.each, x.T.int(), strict=True)], 6),
        (lambda m, x: [m.one(x + m.offsets[None]).view(len(x), -1)], 6),
        (lambda m, x: [m.one(x.to(torch.long).view(-1)).view(len(x), -1), x.float()], 9),
        (lambda m, x: [F.one_hot(x[:, 0], 4).float(), F.one_hot(x, num_classes=6).flatten(1).float()], 22),
        (in_place, 2),
    ],
)
def test_categories_as_people_write_them(features, width):
    net = pfp.from_torch(model := Tabular(features, width), SHAPES)
    assert net.input_parts == tuple(SHAPES)
    assert indices_of(net).mask.tolist() == [False, False, True, True, True]
    assert_is_the_module(net, model, *batch())
    assert not model._forward_pre_hooks


class Recommender(nn.Module):
    def __init__(self):
        super().__init__()
        self.users, self.items, self.bias = nn.Embedding(7, 3), nn.Embedding(9, 3), nn.Embedding(7, 1)

    def forward(self, user, item):
        return (self.users(user) * self.items(item - 1)).sum(1) + self.bias(user).squeeze()


def test_one_number_for_each_example():
    net = pfp.from_torch(model := Recommender(), [(), ()], task="regression", noise=1)
    assert [indices_of(net).low.tolist(), indices_of(net).high.tolist()] == [[0, 1], [6, 9]]
    assert_is_the_module(net.body, model, torch.tensor([0, 6, 2]), torch.tensor([9, 1, 3]))


def test_a_column_of_a_table_of_floats():
    model = Custom(lambda m, x: torch.cat([m.table(x[:, 0].long()), x[:, 1:]], 1), table=nn.Embedding(4, 2))
    assert_is_the_module(pfp.from_torch(model, (3,)), model, torch.tensor([[3, 0.5, -2], [0, 1.5, 7]]))


@pytest.mark.parametrize(
    "read",
    [
        lambda m, x: m.table(x).mean(1),
        lambda m, x: m.lstm(m.table(x.t()))[1][0][-1],
        lambda m, x: m.attend(m.table(x) + m.places(torch.arange(x.size(1))))[:, 0],
        lambda m, x: m.bag(x),
    ],
)
def test_tokens(read):
    tables = {"table": nn.Embedding(9, 4, padding_idx=0), "places": nn.Embedding(5, 4), "bag": nn.EmbeddingBag(9, 4)}
    model = Custom(read, **tables, lstm=nn.LSTM(4, 3), attend=nn.TransformerEncoderLayer(4, 2, 4, 0, batch_first=True))
    net = pfp.from_torch(model, (5,), posterior={f"{name}.weight": 0.01 for name in tables})
    assert all(isinstance(layer.weight, pfp.Gaussian) for _, layer in net.walk() if type(layer) is layers.Embedding)
    assert_is_the_module(net, model, torch.randint(9, (3, 5)))


@pytest.mark.parametrize(("features", "width"), [(columns, 6), (lambda m, x: [m.one(x).mean(1)], 2)])
def test_the_pass_has_the_moments_of_blitzs_own_draws(features, width, tmp_path):
    model, x = Tabular(features, width, blitz.modules.BayesianEmbedding, posterior_rho_init=-1.0), batch()
    with torch.no_grad():
        draws = np.array([model(*x) for _ in range(1000)])
    assert_matches_draws(out := pfp.propagate(pfp.from_torch(model, SHAPES), x), draws)
    torch.save(model.state_dict(), tmp_path / "model.pt")
    assert_allclose(
        pfp.propagate(pfp.import_checkpoint(tmp_path / "model.pt", model, input_shape=SHAPES), x).var, out.var
    )


def test_all_uses_of_a_table_share_its_noise():
    model = Tabular(lambda m, x: [m.one(x[:, 0]), m.one(x[:, 1:]).sum(1)], 4)
    net, (x_num, _) = pfp.from_torch(model, SHAPES, posterior={"one.weight": 0.1}), batch()
    x_cat = torch.tensor([[1, 1, 1], [1, 2, 1], [1, 2, 3]])
    assert_is_the_module(net, model, x_num[:3], x_cat)
    outputs = model(x_num[:3], x_cat).ravel()
    slopes = [torch.autograd.grad(out, model.one.weight, retain_graph=True)[0] for out in outputs]
    expected = 0.1 * torch.stack(slopes).square().sum((1, 2))
    assert_allclose(pfp.propagate(net, (x_num[:3], x_cat)).var.ravel(), expected, rtol=1e-5)


@pytest.mark.parametrize(
    ("make", "message"),
    [
        (lambda: Tabular(columns, 6, max_norm=1), "each.0.*max_norm is not supported"),
        (lambda: Tabular(columns, 6, blitz.modules.BayesianEmbedding, max_norm=1), "max_norm is not supported"),
        (lambda: Tabular(lambda m, x: columns(m, x.clamp(0, 3)), 6), "each.0.*its indices are computed"),
        (lambda: Tabular(lambda m, x: columns(m, (x + 0.5).long()), 6), "its indices are computed"),
        (lambda: Tabular(lambda m, x: columns(m, x % 4), 6), "(mod|remainder) in Tabular"),
        (lambda: Tabular(lambda m, x: [x.long().float()], 3), "long in Tabular"),
        (lambda: Tabular(lambda m, x: [m.one(x)], 2, nn.EmbeddingBag, padding_idx=0), "padding_idx"),
        (lambda: Tabular(lambda m, x: [F.one_hot(x[:, 0]).float()], 1), "needs num_classes"),
        (lambda: Tabular(lambda m, x: [x[:, :2] + m.one(torch.tensor(15))], 2), "index 15 in a table of 15 rows"),
        (lambda: Tabular(lambda m, x: [m.one.weight[x[:, 0]]], 2), "index depends on the input. Use F.embedding"),
        (lambda: Tabular(lambda m, x: [x.float().masked_fill(x, 0)], 3), "mask or condition that depends on the input"),
        (lambda: nn.Linear(2, 2), "cannot take 2 inputs"),
    ],
)
def test_refusals_name_the_cause(make, message):
    with pytest.raises(pfp.PfpError, match=message):
        pfp.from_torch(make(), SHAPES)


def test_a_missing_shape_is_asked_for():
    with pytest.raises(pfp.PfpError, match=r"x_cat.*a shape for each argument"):
        pfp.from_torch(Tabular(columns, 6), (2,))


class Padded(nn.Module):
    def __init__(self):
        super().__init__()
        self.attend = nn.TransformerEncoderLayer(4, 2, 4, batch_first=True)

    def forward(self, x, padding):
        return self.attend(x, src_key_padding_mask=padding).mean(1)


def test_a_padding_mask_is_not_taken_for_numbers():
    with pytest.raises(pfp.PfpError, match="such as a padding mask"):
        pfp.from_torch(Padded(), [(3, 4), (3,)])


def test_a_forward_may_insist_on_integers():
    def checked(m, x):
        assert x.dtype == torch.long
        return columns(m, x)

    model, x = Tabular(checked, 6), (torch.randn(4, 2), torch.randint(4, (4, 3)))
    assert_allclose(pfp.propagate(pfp.from_torch(model, SHAPES), x).mean, model(*x).detach(), atol=1e-6)
