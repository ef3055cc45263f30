"""Products of activations, branches that cross, and parameters outside of layers."""

import math

import pytest
import torch
from torch import nn
from torch.nn import functional as F

import pfplab as pfp
from pfplab import layers
from tests.importers.test_live import Custom, assert_same_distribution, first, library_layers, seeded  # noqa: F401
from tests.importers.tracing.checks import assert_draws_agree, assert_imports, count

pytestmark = pytest.mark.filterwarnings("ignore:Nothing is random")

SHAPE = (3, 4)


def parts(forward):
    dense = {name: nn.Linear(4, 4) for name in "abg"}
    shapes = {"token": (1, 1, 4), "positions": (1, 6, 4), "gain": (4,), "matrix": (4, 4), "number": ()}
    tensors = {name: nn.Parameter(torch.randn(shape)) for name, shape in shapes.items()}
    return Custom(forward, **dense, **tensors, table=nn.Embedding(5, 4), norm=nn.BatchNorm1d(4))


def highway(m, x):
    gate = m.g(x).sigmoid()
    return gate * m.a(x).tanh() + (1 - gate) * x


def densely_connected(m, x):
    features = [x]
    for layer in (m.a, m.b, m.g):
        features.append(layer(torch.cat(features, 1)).relu())
    return torch.cat(features, 1)


def accumulated(m, x):
    total = torch.zeros(x.shape)
    for layer, weight in zip((m.a, m.b), m.g(x).softmax(-1).unbind(-1), strict=False):
        total += weight[..., None] * layer(x)
    return total


def recurrent_by_hand(m, x):
    h = x.new_zeros(len(x), 4)
    for step in x.unbind(1):
        h = torch.tanh(m.a(step) + m.b(h))
    return h


def overwritten(m, x):
    h = m.a(x)
    h[:, 0] = m.token[0]
    return h.transpose(0, 1).relu_()[0] + h[:, 1]


def heads_side_by_side(m, x):
    folded = torch.cat(m.a(x).split(2, 2), 0)
    return torch.cat((folded @ folded.mT).split(len(x), 0), 2)


def collected(m, x):
    out = torch.empty(len(x), 4, 4)
    for step in (1, 0, 2):
        out[:, step] = x[:, step] * m.a(x[:, step])
    out[:, 3], out[:, 1, 1:3] = 0.5, m.b(x)[:, 0, :2]
    return out


FORWARDS = {
    "excitation": lambda m, x: x * F.hardsigmoid(m.a(x.mean(1, keepdim=True))).expand_as(x),
    "glu": lambda m, x: F.glu(m.a(x)) + F.glu(torch.cat([x, m.b(x)], 1), 1)[..., :2],
    "swiglu": lambda m, x: m.g(F.silu(m.a(x)) * m.b(x)),
    "in-place": lambda m, x: m.a(x).mul_(m.b(x).sigmoid_()),
    "highway": highway,
    "lerp": lambda m, x: torch.lerp(x, m.a(x), m.g(x).sigmoid()),
    "crossing": lambda m, x: (x + (h := m.a(x))).flatten(1)[:, :4] + m.b(h).mean(1),
    "dense": densely_connected,
    "experts": accumulated,
    "token": lambda m, x: m.a(torch.cat([m.token.expand(len(x), -1, -1), x], 1) + m.positions[:, :4]),
    "token-with-position": lambda m, x: torch.cat([(m.token + m.positions[:, :1]).repeat(len(x), 1, 1), x], 1),
    "token-written": overwritten,
    "computed-weight": lambda m, x: F.linear(x, m.matrix * torch.eye(4), torch.cat([m.gain[:3], torch.zeros(1)])),
    "folded-norm": lambda m, x: m.norm(x.reshape(-1, 4)),
    "positions-twice": lambda m, x: m.b(m.a(x + m.positions[:, :3]).relu() + m.positions[:, :3]),
    "looked-up": lambda m, x: x + m.table(torch.arange(3).expand(len(x), 3)),
    "looked-up-again": lambda m, x: x * m.table(torch.tensor([1, 0, 1])) + m.gain.expand(len(x), 3, 4),
    "scale": lambda m, x: x + m.gain * m.a(x) * m.number.sigmoid(),
    "tokenizer": lambda m, x: x[:, 0, :, None] * m.matrix + m.gain,
    "matrix": lambda m, x: (x @ m.matrix + m.gain) @ m.a.weight.T,
    "from-the-left": lambda m, x: (m.matrix[:2, :3] @ x) @ m.gain + (m.matrix[2:] @ x[:, 0].t()).t(),
    "einsum": lambda m, x: torch.einsum("oi,bti->bot", m.matrix, x) + torch.einsum("...ti,...si", x, x)[:, :1],
    "dot": lambda m, x: (x[:, 0] * m.a(x[:, 1])).sum(1) + m.b(x[:, 2])[:, :1].squeeze(1),
    "outer": lambda m, x: torch.einsum("bi,bj->bij", x[:, 0], m.a(x[:, 1])),
    "where": lambda m, x: torch.where(torch.arange(4) > 1, x, m.a(x)).masked_fill(torch.arange(4) == 0, 2.0),
    "tied": recurrent_by_hand,
    "batch-second": lambda m, x: (m.a(x.transpose(0, 1)) + m.positions[0, :3, None])[1:].sum(0),
    "batch-last": lambda m, x: torch.stack([x.permute(2, 1, 0).tanh(), x.T]).amax(-2).movedim(-1, 0),
    "folded": lambda m, x: m.a(x.reshape(-1, 4)).view(len(x), 12),
    "folded-result": lambda m, x: m.a(x.reshape(-1, 4)),
    "folded-inside": lambda m, x: m.a(x.transpose(0, 1).flatten(0, 1)).unflatten(0, (3, -1))[-1],
    "side-by-side": heads_side_by_side,
    "collected": collected,
    "listed": lambda m, x: m.a(x)[:, [2, -3, 1]][..., torch.tensor([3, 0]), None] + x[:, 0, None, [1, 1], None],
    "flipped": lambda m, x: m.a(x).flip(1, 2).cumsum(1) + m.gain.flip(0),
    "shuffled": lambda m, x: F.adaptive_avg_pool1d(F.channel_shuffle(m.a(x).mT, 2), 2),
    "factorisation-machine": lambda m, x: ((e := m.a(x)).sum(1) ** 2 - (e * e).sum(1)).sum(1),
    "windows": lambda m, x: F.unfold(x[:, None].roll(1, -1), 2, padding=(1, 0), stride=(1, 2)).repeat_interleave(2, 1),
}


@pytest.mark.parametrize("name", FORWARDS)
def test_the_network_has_pytorchs_values_and_each_variance_in_its_place(name):
    assert_imports(parts(FORWARDS[name]), SHAPE)


@pytest.mark.parametrize("name", ["highway", "positions-twice", "looked-up-again", "tied"])
def test_what_is_used_twice_is_drawn_once(name):
    assert_draws_agree(parts(FORWARDS[name]), SHAPE)


@pytest.mark.parametrize("library", ["Reparameterization", "blitz", "torchbnn", "torch-uncertainty"])
def test_a_librarys_layer_takes_a_batch_that_has_moved_or_a_parameter(library):
    def forward(m, x):
        return (first(m.a(x.transpose(0, 1))) * first(m.b(m.query)).sigmoid()).sum(0)

    a, b = (library_layers(library, True)[1] for _ in "ab")
    model, x = Custom(forward, a=a, b=b, query=nn.Parameter(torch.randn(1, 2))), torch.randn(1, 3, 2)
    assert_same_distribution(pfp.from_torch(model, (3, 2)), x, lambda: model(x))


def test_a_gate_is_not_expanded():
    assert not count(pfp.from_torch(parts(FORWARDS["excitation"]), SHAPE), layers.Concat)


@pytest.mark.parametrize(
    ("function", "kind"),
    [
        (lambda x: x * torch.sigmoid(x), layers.SiLU),
        (lambda x: x / (1 + torch.exp(-x)), layers.SiLU),
        (lambda x: x * torch.sigmoid(1.702 * x), layers.SiLU),
        (lambda x: x * F.relu6(x + 3, inplace=True) / 6, layers.Hardswish),
        (lambda x: x * F.softplus(x).tanh(), layers.Mish),
        (lambda x: x * 0.5 * (1 + torch.erf(x / math.sqrt(2))), layers.GELU),
        (lambda x: 0.5 * x * (1 + torch.tanh(math.sqrt(2 / math.pi) * (x + 0.044715 * x**3))), layers.TanhGELU),
        (lambda x: x * F.relu(x + 3) / 6, layers.Product),
    ],
)
def test_an_activation_that_is_written_by_hand_is_recognised(function, kind):
    net = pfp.from_torch(parts(lambda m, x: function(m.a(x))), SHAPE)
    assert count(net, kind) == 1 and count(net, layers.Product) == (kind is layers.Product)


def test_a_mask_of_ones_own_is_a_dropout():
    assert_draws_agree(parts(lambda m, x: m.a(x) * F.dropout(x.new_ones(len(x), 1, 4), 0.4)), SHAPE, dropout=True)


@pytest.mark.parametrize("order", [(0, 1), (1, 0)], ids=["frames-inside", "frames-outside"])
@pytest.mark.parametrize("dropout", [False, True])
def test_frames_that_are_folded_into_the_batch_share_a_convolution_but_no_mask(order, dropout):
    def forward(m, x):
        frames = x.permute(*order, 2, 3)
        return m.cnn(frames.flatten(0, 1)).view(*frames.shape[:2], -1).sum(order[1])

    cnn = nn.Sequential(nn.Conv1d(1, 2, 2), nn.Dropout1d(0.4), nn.MaxPool1d(2))
    assert_draws_agree(Custom(forward, cnn=cnn), (3, 1, 5), dropout)


@pytest.mark.parametrize(
    ("forward", "message"),
    [
        (lambda m, x: x * (x > 0), "gt in Custom: a mask or condition that depends on the input"),
        (lambda m, x: x[:, 0] @ x[:, 1].T, "matmul in Custom: it mixes the examples"),
        (lambda m, x: x.reshape(3, -1, 4).sum(0), "reshape in Custom: it mixes the examples"),
        (lambda m, x: x + torch.arange(len(x))[:, None, None], "differs between the examples"),
        (lambda m, x: x + torch.tensor([0, 0, 0, -math.inf]), "only as the mask of a softmax"),
        (lambda m, x: F.max_pool1d(x.transpose(0, 1), 2), "not moved or folded"),
        (lambda m, x: x * m.number.item(), "reads the value of number"),
        (lambda m, x: x * x.new_tensor(m.gain), "new_tensor in Custom"),
        (lambda m, x: x @ m.matrix @ m.matrix.T, "matrix is random, and is used 2 times"),
        (lambda m, x: x / m.number, "division by an activation or by a random parameter"),
        (lambda m, x: x * m.gain.cos(), "computes with gain"),
    ],
)
def test_what_is_refused_is_named(forward, message):
    with pytest.raises(pfp.PfpError, match=message):
        pfp.from_torch(parts(forward), SHAPE, posterior={"matrix": 0.1, "number": 0.1, "gain": 0.1})
