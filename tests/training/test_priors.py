import numpy as np
import pytest
import torch
from scipy import integrate, optimize, stats

import pfplab as pfp
from pfplab import layers
from pfplab.training import priors, train

MEAN, STD, PRIOR_STD = np.array([-1.5, 0.0, 0.3]), np.array([0.2, 1.0, 0.6]), 0.7


def divergence(mean, std, prior):
    def integrand(w):
        return stats.norm.pdf(w, mean, std) * (stats.norm.logpdf(w, mean, std) - prior.logpdf(w))

    return integrate.quad(integrand, mean - 9 * std, mean + 9 * std, points=[0])[0]


def found(name):
    return priors.PRIORS[name](torch.tensor(MEAN), torch.tensor(STD).log(), PRIOR_STD).item()


@pytest.mark.parametrize(
    ("name", "prior"), [("gaussian", stats.norm(0, PRIOR_STD)), ("laplace", stats.laplace(0, PRIOR_STD / 2**0.5))]
)
def test_fixed_priors_match_quadrature(name, prior):
    assert prior.std() == pytest.approx(PRIOR_STD)
    assert found(name) == pytest.approx(sum(divergence(m, s, prior) for m, s in zip(MEAN, STD, strict=True)))


def test_the_empirical_prior_is_the_best_gaussian():
    mean, std = torch.tensor([*MEAN, 0]), torch.tensor([*STD, PRIOR_STD])
    best = optimize.minimize_scalar(lambda p: priors.gaussian(mean, std.log(), p).item(), bounds=(0.1, 5))
    assert found("empirical") == pytest.approx(best.fun)


@pytest.mark.parametrize("name", priors.PRIORS)
def test_training_uses_the_prior_on_the_random_entries_alone(name):
    weight = pfp.Gaussian(np.append(MEAN, 9).reshape(2, 2), np.append(STD**2, 0).reshape(2, 2))
    net = pfp.Network([layers.Dense(weight)], (2,))
    assert train(net, [[1, 1]], [0], epochs=1, prior=name, prior_std=PRIOR_STD).history.kl[1] == pytest.approx(
        found(name), rel=1e-5
    )
