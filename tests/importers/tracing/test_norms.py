"""RMS norms, and norms that are written by hand."""

import numpy as np
import pytest
import torch
from numpy.testing import assert_allclose
from torch import nn
from torch.nn import functional as F

import pfplab as pfp
from pfplab import layers
from tests.importers.test_live import Custom, seeded  # noqa: F401
from tests.importers.tracing.checks import assert_imports, count, posterior_of

pytestmark = pytest.mark.filterwarnings("ignore:Nothing is random")

SHAPE = (4, 6)


def normed(norm):
    return Custom(lambda m, x: norm(m.dense(x), m.gain), dense=nn.Linear(6, 6), gain=nn.Parameter(torch.randn(6)))


def centred(x, dim=-1):
    return x - x.mean(dim, keepdim=True)


NORMS = {
    "weight-first": lambda x, g: g * centred(x) / (x.std(-1, keepdim=True) + 1e-6),
    "channels-first": lambda x, g: (d := centred(x, 1)) / torch.sqrt(d.pow(2).mean(1, keepdim=True) + 0.1) * g,
    "two-axes": lambda x, g: (x.var((1, 2), correction=0)[:, None, None] + 0.01).rsqrt() * centred(x, (1, 2)) + g,
    "rms": lambda x, g: F.rms_norm(x, (6,), g, eps=0.1),
    "rms-by-hand": lambda x, g: (x * torch.rsqrt((x * x).mean(-1, keepdim=True) + 1e-6)).type_as(x) * g,
    "batch-second": lambda x, g: F.normalize(x.transpose(0, 1), dim=0).sum(0) * g,
    "length": lambda x, g: x / x.norm(dim=-1, keepdim=True).clamp(min=1e-5) * g,
    "cosine": lambda x, g: F.cosine_similarity(x[:, 0] * g, x[:, 1]),
}


@pytest.mark.parametrize("name", NORMS)
def test_a_norm_has_pytorchs_values_in_any_spelling(name):
    assert count(assert_imports(normed(NORMS[name]), SHAPE), layers.LayerNorm) == 1 + (name == "cosine")


def test_the_pass_through_an_rms_norm_has_the_moments_of_draws():
    model, x = nn.Sequential(nn.Linear(6, 16), nn.RMSNorm(16), nn.Linear(16, 3)), torch.randn(4, 6)
    net = pfp.from_torch(model, (6,), posterior=posterior_of(model, 0.5))
    draws, result = np.asarray(pfp.sample(net, x, n=20_000)), pfp.propagate(net, x, covariance="sweep")
    assert (np.abs(result.mean - draws.mean(0)) < 0.04 * draws.std(0)).all()
    assert_allclose(result.var, draws.var(0), rtol=0.06)


@pytest.mark.parametrize(
    ("norm", "message"),
    [
        (lambda x, g: x / x.std(-1, keepdim=True), "std in Custom: .* roots may only be steps of a norm"),
        (lambda x, g: centred(x, 1) / x.std(-1, keepdim=True), "division by an activation"),
        (lambda x, g: centred(x) / (x.std(-1, keepdim=True) + 0.1), "division by an activation"),
        (lambda x, g: centred(y := x / 1000) / (y.std(-1, keepdim=True) + 1e-5), "epsilon outside its root"),
        (lambda x, g: F.normalize(x, p=1), "normalize in Custom"),
    ],
)
def test_what_only_looks_like_a_norm_is_refused(norm, message):
    with pytest.raises(pfp.PfpError, match=message):
        pfp.from_torch(normed(norm), SHAPE)
