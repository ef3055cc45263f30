"""A regressor whose output is an image or a sequence, against PyTorch and against its flattened twin."""

import numpy as np
import pytest
import torch
from numpy.testing import assert_allclose

import pfplab as pfp
from pfplab import metrics
from tests.importers.test_live import Custom, seeded  # noqa: F401

nn, F = torch.nn, torch.nn.functional
X = np.random.default_rng(0).normal(size=(4, 2, 5, 3)).astype(np.float32)

pytestmark = pytest.mark.filterwarnings("ignore:Nothing is random", "ignore:The network's .* outputs are too many")


def steps(z):
    return z.flatten(2).transpose(1, 2)


#: What a module returns from four channels, the argument `noise`, and the mean and the deviation that this means.
FORMS = {
    "constant": (lambda z: z, 0.3, lambda z: (z, 0.3)),
    "by-channel": (lambda z: z[:, :2], [0.1, 0.2], lambda z: (z[:, :2], torch.tensor([0.1, 0.2])[:, None, None])),
    "by-target": (lambda z: steps(z[:, :2]), [0.1, 0.2], lambda z: (steps(z[:, :2]), torch.tensor([0.1, 0.2]))),
    "flattened": (lambda z: z[:, 0], np.arange(1, 16), lambda z: (z[:, 0], torch.arange(1, 16).view(5, 3))),
    "two-channels": (lambda z: z[:, :2], "log_var", lambda z: (z[:, :1], (z[:, 1:2] / 2).exp())),
    "pair": (lambda z: (z[:, 0], F.softplus(z[:, 1])), "std", lambda z: (z[:, 0], F.softplus(z[:, 1]))),
    "shared": (lambda z: (z[:, :3], z[:, 3:].exp()), "var", lambda z: (z[:, :3], (z[:, 3:] / 2).exp())),
    "stacked": (lambda z: torch.stack([z[:, 0], z[:, 1].exp()], -1), "std", lambda z: (z[:, 0], z[:, 1].exp())),
    "joined-last": (
        lambda z: torch.cat([steps(z[:, :2]), steps(z[:, 2:]).exp()], -1),
        "std",
        lambda z: (steps(z[:, :2]), steps(z[:, 2:]).exp()),
    ),
}


def module(tail):
    torch.manual_seed(0)
    return Custom(lambda m, x: tail(m.a(x)), a=nn.Conv2d(2, 4, 3, padding=1))


def bayesian(tail, noise):
    return pfp.from_torch(module(tail), X.shape[1:], posterior={"a.weight": 0.01}, task="regression", noise=noise)


@pytest.mark.parametrize("name", FORMS)
def test_the_prediction_has_the_modules_shape_mean_and_noise(name):
    tail, noise, meaning = FORMS[name]
    net = pfp.from_torch(model := module(tail), X.shape[1:], task="regression", noise=noise)
    mean, std = meaning(model.a(torch.tensor(X)).detach())
    for result in (pfp.propagate(net, X), pfp.sample(net, X, n=2)):
        found = pfp.predict(result)
        assert found.mean.shape == found.std.shape == found.interval()[0].shape == mean.shape
        assert_allclose([found.mean, found.std], np.broadcast_arrays(mean, std), rtol=1e-4, atol=1e-6)


@pytest.mark.parametrize("run", [lambda net: pfp.propagate(net, X), lambda net: pfp.sample(net, X, n=5)])
def test_intervals_and_scores_are_those_of_the_flattened_module(run):
    image = pfp.predict(run(bayesian(lambda z: (z[:, :2], F.softplus(z[:, 2:])), "std")))
    flat = pfp.predict(run(bayesian(lambda z: (z[:, :2].flatten(1), F.softplus(z[:, 2:]).flatten(1)), "std")))
    assert flat.mean.shape == (4, 30)
    assert_allclose(np.reshape(image.interval(), (2, 4, 30)), flat.interval(), rtol=1e-6)
    for score in (metrics.nll, metrics.crps, metrics.coverage):
        assert score(image, X) == score(image, X.reshape(4, 30)) == pytest.approx(score(flat, X.reshape(4, 30)))
    assert metrics.rmse(image, X) == pytest.approx(np.sqrt(np.square(image.mean - X).mean((0, 2, 3))).mean())
    assert_allclose(image.table["std_1"], image.std[:, 1].mean((1, 2)))


def dense(tail, outputs):
    return Custom(lambda m, x: tail(m.a(x.flatten(1))), a=nn.Linear(X[0].size, outputs))


@pytest.mark.parametrize(
    ("model", "shape", "pixel_axes"),
    [
        (lambda: module(lambda z: z), (4, 5, 3), (2, 3)),
        (lambda: module(lambda z: z.movedim(1, -1)), (5, 3, 4), (1, 2)),
        (lambda: module(lambda z: z[:, 0]), (5, 3), (1, 2)),
        (lambda: module(lambda z: z.flatten(2)[:, :1]), (1, 15), (2,)),
        (lambda: module(lambda z: steps(z)[:, :3]), (3, 4), (1,)),
        (lambda: dense(lambda z: z.view(-1, 3, 3), 9), (3, 3), (1,)),
        (lambda: dense(lambda z: z.view(-1, 2, 6), 12), (2, 6), (1,)),
        (lambda: dense(lambda z: z.view(-1, 6, 1), 6), (6, 1), (1,)),
        (lambda: dense(lambda z: z.view(-1, 5, 3), 15), (5, 3), (1, 2)),
        (lambda: dense(lambda z: z.view(-1, 4, 2, 2), 16), (4, 2, 2), (2, 3)),
        (lambda: dense(lambda z: z.view(-1, 1, 6), 6), (6,), ()),
        (lambda: module(lambda z: z.flatten(2).mean(2, keepdim=True)), (4,), ()),
        (lambda: module(lambda z: z.mean((2, 3), keepdim=True)), (4,), ()),
    ],
)
def test_the_layers_show_which_axis_holds_the_targets(model, shape, pixel_axes):
    y = np.random.default_rng(1).lognormal(size=(len(X), *shape))
    noise = np.std(y, axis=(0, *pixel_axes), keepdims=True)[0]
    names = [f"t{k}" for k in range(noise.size)]
    net = pfp.from_torch(model(), X.shape[1:], task="regression", noise=noise.ravel()).with_names(targets=names)
    assert net.output_shape == shape and ("for each of" in str(net.report)) == bool(pixel_axes)
    found = pfp.predict(pfp.sample(net, X, n=2))[:]
    assert found.target_names == tuple(names)
    assert_allclose(found.std, np.broadcast_to(noise, y.shape), rtol=1e-5)
    assert metrics.rmse(found, y) == pytest.approx(np.sqrt(np.square(found.mean - y).mean((0, *pixel_axes))).mean())


def test_a_vector_that_is_viewed_as_two_rows_holds_the_means_and_the_noise():
    model = dense(lambda z: z.view(-1, 2, 6), 12)
    found = pfp.predict(pfp.propagate(pfp.from_torch(model, X.shape[1:], task="regression", noise="log_std"), X))
    assert_allclose([found.mean, np.log(found.std)], model(torch.tensor(X)).detach().swapaxes(0, 1), atol=1e-5)


@pytest.mark.parametrize(
    ("tail", "noise", "message"),
    [
        (lambda z: steps(z)[:, :10], "log_var", "does not show where the noise is"),
        (lambda z: (z, z[:, :2]), "log_var", "Its mean has shape"),
        (lambda z: z.movedim(1, -1)[:, :2], "log_var", "does not show where the noise is"),
        (lambda z: z, [0.1, 0.2], "noise must be"),
        (lambda z: z[:, :3], [0.1, 0.2, 0.3], "both the first and the last axis"),
    ],
)
def test_a_noise_that_does_not_fit_is_refused(tail, noise, message):
    with pytest.raises(pfp.PfpError, match=message):
        bayesian(tail, noise)


@pytest.mark.parametrize(("name", "method"), [("by-channel", "sampling"), ("pair", "pfp")])
def test_training_fits_an_image(name, method):
    tail, noise, _ = FORMS[name]
    net = bayesian(tail, noise if isinstance(noise, str) else None)
    y = X if name == "by-channel" else X[:, 0]
    run = pfp.training.train(net, X, y, epochs=60, learning_rate=0.05, method=method, progress=False)
    assert metrics.rmse(pfp.predict(pfp.propagate(run.network, X)), y) < y.std() / 2
