"""Checks of an import against PyTorch, with a posterior on every parameter."""

import numpy as np
import torch
from numpy.testing import assert_allclose

import pfplab as pfp
from tests.importers.test_live import assert_same_distribution


def posterior_of(model, share=0.2):
    """Each entry has a deviation of its own, so a variance in the wrong place shows."""
    for parameter in model.parameters():
        if parameter.numel() == 1 or not parameter.std():  # as norms and biases start
            parameter.data += 0.3 * torch.randn_like(parameter)
    return {name: (share * p.detach() * torch.rand_like(p)) ** 2 for name, p in model.named_parameters()}


def shifted(model, posterior, x, noise):
    values = {name: p + noise(p) * posterior[name].sqrt() for name, p in model.named_parameters()}
    return torch.func.functional_call(model, values, (x,))


def assert_imports(model, shape):
    """The network gives PyTorch's values with and without a posterior, and also one deviation from the means."""
    posterior, x = posterior_of(model.eval()), torch.randn(3, *shape)
    net = pfp.from_torch(model, shape, posterior=posterior)
    moved = net.map_parameters(lambda path, name, p: p.mean + p.std if hasattr(p, "draw") else p)
    plain = pfp.from_torch(model, shape)
    with torch.no_grad():
        for ours, theirs in ((plain, model(x)), (moved, shifted(model, posterior, x, torch.ones_like))):
            assert_allclose(np.ravel(pfp.sample(ours, x, n=1)), theirs.ravel(), atol=2e-5, rtol=1e-5)
    assert not net.report.deterministic and plain.report.unused == net.report.unused
    return net


def assert_draws_agree(model, shape, dropout=False):
    """Our draws have the moments of PyTorch's, with random weights or with dropout."""
    posterior, x = posterior_of(model.train(dropout), 0.0 if dropout else 0.8), torch.randn(1, *shape)
    net = pfp.from_torch(model, shape, posterior=posterior, dropout=dropout)
    assert_same_distribution(net, x, lambda: shifted(model, posterior, x, torch.randn_like), counts=(300, 1500))
    return net


def count(net, kind):
    return sum(isinstance(layer, kind) for _, layer in net.walk())
