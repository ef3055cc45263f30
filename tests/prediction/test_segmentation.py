"""A class for each pixel, against PyTorch and against the tasks of one decision."""

import numpy as np
import pytest
import torch
from numpy.testing import assert_allclose, assert_array_equal
from scipy.special import entr, softmax
from sklearn.metrics import jaccard_score

import pfplab as pfp
from pfplab import layers, metrics
from tests.importers.test_live import Custom, seeded  # noqa: F401

nn, F = torch.nn, torch.nn.functional
X = np.random.default_rng(0).normal(size=(4, 2, 5, 3)).astype(np.float32)

pytestmark = pytest.mark.filterwarnings("ignore:Nothing is random", "ignore:The network's .* outputs are too many")

#: The channels, the last step of the module, and its probabilities from its output.
ENDINGS = {
    "logits": (3, lambda z: z, lambda out: out.softmax(1)),
    "softmax": (3, lambda z: z.softmax(1), lambda out: out),
    "log_softmax": (3, lambda z: z.softmax(1).log_softmax(-3), torch.exp),
    "one-logit": (1, lambda z: z, lambda out: torch.cat([-out, out], 1).sigmoid()),
    "sigmoid": (1, torch.sigmoid, lambda out: torch.cat([1 - out, out], 1)),
}


def module(channels=3, tail=lambda z: z):
    return Custom(lambda m, x: tail(m.a(x)), a=nn.Conv2d(2, channels, 3, padding=1))


def bayesian(name="logits"):
    return pfp.from_torch(module(*ENDINGS[name][:2]), X.shape[1:], posterior={"a.weight": 0.05}, task="segmentation")


@pytest.mark.parametrize("name", ENDINGS)
def test_the_probabilities_are_the_modules(name):
    channels, tail, to_probs = ENDINGS[name]
    net = pfp.from_torch(model := module(channels, tail), X.shape[1:], task="segmentation")
    expected = to_probs(model(torch.tensor(X))).detach().numpy()
    for result in (pfp.propagate(net, X), pfp.sample(net, X, n=2)):
        found = pfp.predict(result)
        assert_allclose(found.probs, expected, atol=1e-6)
        assert_allclose(found.entropy, entr(expected).sum(1), atol=1e-6)
        assert_array_equal(found.labels, expected.argmax(1))


@pytest.mark.parametrize("space", [(7,), (2, 3, 4)])
def test_the_uncertainties_of_draws_follow_their_definition(space):
    logits = np.random.default_rng(0).normal(size=(9, 2, 3, *space))
    found, probs = pfp.predict(logits, task="segmentation"), softmax(logits, axis=2)
    assert_allclose(found.probs, probs.mean(0))
    assert_allclose(found.aleatoric, entr(probs).sum(2).mean(0))
    assert_allclose(found.mutual_information, entr(probs.mean(0)).sum(1) - found.aleatoric)
    assert_allclose(found.table["entropy"], found.entropy.reshape(2, -1).mean(1))
    with pytest.raises(pfp.PfpError, match="task='segmentation'"):
        pfp.predict(logits)


@pytest.mark.parametrize("name", ["softmax", "sigmoid"])
def test_a_pass_with_independent_classes_agrees_with_sampling(name):
    net = bayesian(name)
    out, draws = pfp.propagate(net, X[:1]), pfp.sample(net, X[:1], n=4000)
    passed, sampled = pfp.predict(out), pfp.predict(draws)
    error = 0.5 / np.sqrt(len(draws))  # a probability's deviation is at most a half
    assert_allclose(passed.probs, sampled.probs, atol=4 * error)
    assert_allclose([out.mean, out.std], [draws.mean(0), draws.std(0)], atol=4 * error)
    assert_allclose(passed.mutual_information, sampled.mutual_information, rtol=4 * np.sqrt(2 / len(draws)))
    assert_allclose(pfp.to_torch(net)(X[:1]).mean.detach(), out.mean, atol=1e-5)


def test_selections_keep_their_task_and_only_whole_examples_their_names():
    net = bayesian("softmax").with_names(classes=["sky", "road", "car"])
    out, draws = pfp.propagate(net, X), pfp.sample(net, X, n=3)
    assert_allclose(pfp.predict(out[1]).probs, pfp.predict(out)[1].probs)
    assert_allclose(pfp.predict(draws[..., :2]).probs, pfp.predict(draws).probs[..., :2])
    assert pfp.predict(out[1:]).class_names == pfp.predict(draws[:, 1:]).class_names == net.class_names
    assert pfp.predict(out[:, ::-1]).class_names is None
    with pytest.raises(pfp.PfpError, match=r"must have shape \(batch, 3, 5, 3\)"):
        pfp.predict(out[:, :2])
    with pytest.raises(pfp.PfpError, match="made from the draws"):
        pfp.predict(np.asarray(draws), task="segmentation")


@pytest.mark.parametrize("ignored", [None, 255, -100])
def test_the_scores_and_the_loss_count_each_labelled_pixel(ignored):
    net = pfp.from_torch(model := module(), X.shape[1:], task="segmentation")
    y = np.random.default_rng(1).integers(3, size=(4, 5, 3))
    y[0, :3] = y[0, :3] if ignored is None else ignored
    found, kept = pfp.predict(pfp.propagate(net, X)), y != ignored
    nll = F.cross_entropy(model(torch.tensor(X)), torch.tensor(y), ignore_index=ignored or -100).item()
    assert metrics.nll(found, y) == pytest.approx(nll)
    assert metrics.accuracy(found, y) == np.mean(found.labels[kept] == y[kept])
    assert metrics.mean_iou(found, y) == pytest.approx(jaccard_score(y[kept], found.labels[kept], average="macro"))
    assert len(metrics.risk_coverage(found, y, found.entropy).risk) == kept.sum()
    run = pfp.training.train(net, X, y, epochs=1, learning_rate=1e-9, make_bayesian=False, progress=False)
    assert run.history["nll"].item() == pytest.approx(nll * kept.sum() / len(y), rel=1e-5)


@pytest.mark.parametrize(
    ("y", "message"),
    [
        (np.zeros((4, 3, 5)), "a class number for each pixel"),
        (np.full((4, 5, 3), 2), "from 0 to 1"),
        (255 * (X[:, 0] > 0), "y // 255"),
    ],
)
def test_other_labels_are_refused(y, message):
    with pytest.raises(pfp.PfpError, match=message):
        metrics.accuracy(pfp.predict(pfp.propagate(bayesian("one-logit"), X)), y)


@pytest.mark.parametrize(
    ("model", "message"),
    [
        (lambda: module(1, lambda z: z.squeeze(1)), "unsqueeze"),
        (lambda: nn.Linear(3, 4), "movedim"),
        (lambda: nn.Sequential(nn.Linear(3, 1), nn.Sigmoid()), "movedim"),
        (lambda: module(4, lambda z: z.movedim(1, -1)), "movedim"),
        (lambda: Custom(lambda m, x: m.a(x).squeeze(1), a=nn.Conv2d(2, 1, 2)), "unsqueeze"),
        (lambda: module(3, lambda z: z.softmax(-1)), "over axis 1"),
        (lambda: module(3, lambda z: z.log_softmax(2)), "over axis 1"),
        (lambda: module(3, torch.sigmoid), "sigmoid of 3 channels"),
        (lambda: module(3, torch.relu), "cannot be negative"),
        (lambda: module(3, lambda z: z.mean((2, 3))), "Choose 'classes'"),
    ],
)
def test_outputs_that_hold_no_logits_of_pixels_are_refused(model, message):
    with pytest.raises(pfp.PfpError, match=message):
        pfp.from_torch(model(), X.shape[1:], task="segmentation")


@pytest.mark.parametrize("method", ["sampling", "pfp"])
def test_training_learns_a_mask(method):
    x, settings = np.random.default_rng(1).normal(size=(64, 2, 5, 3)), {"epochs": 40, "learning_rate": 0.1}
    run = pfp.training.train(bayesian("sigmoid"), x, x[:, 0] > 0, method=method, progress=False, **settings)
    assert metrics.accuracy(pfp.predict(pfp.propagate(run.network, X)), X[:, 0] > 0) > 0.9


def test_the_plot_of_a_sequence_names_its_classes():
    net = pfp.Network([layers.SegmentationHead()], (2, 3)).with_names(classes=["rest", "walk"])
    classes, aleatoric, _ = pfp.predict(pfp.propagate(net, X[:, :, 0])).plot().axes
    assert [label.get_text() for label in classes.get_yticklabels()] == ["rest", "walk"]
    assert aleatoric.get_ylim()[0] <= 0


def test_a_saved_network_keeps_its_task(tmp_path):
    pfp.save(net := bayesian("softmax"), tmp_path / "net")
    assert_array_equal(*(pfp.predict(pfp.propagate(each, X)).probs for each in (net, pfp.load(tmp_path / "net"))))


@pytest.mark.parametrize("tool", [pfp.match_sampling, pfp.frontier, lambda net, x: pfp.calibrate_to_labels(net, x, 0)])
def test_tools_for_one_decision_refuse_by_name(tool):
    with pytest.raises(pfp.PfpError, match="'segmentation'"):
        tool(bayesian(), X)


def test_a_softmax_over_the_pixels_is_part_of_the_logits():
    assert pfp.Network([layers.Softmax(2), layers.SegmentationHead()], (3, 4)).head.activation is None
