import pytest
import torch

from pfplab.training.backend import TorchBackend

OPS = TorchBackend(dtype=torch.float64)


def leaves(*values, dtype=torch.float64):
    return [torch.tensor(value, dtype=dtype, requires_grad=True) for value in values]


@pytest.mark.parametrize("dtype", [torch.float32, torch.float64])
@pytest.mark.parametrize(
    ("mean", "var", "of_mean", "of_var"),
    [
        (0.0, 1.0, (0.5, 0.199471), (0.398942, 0.340845)),
        (2.0, 0.0, (1, 0), (0, 1)),
        (-2.0, 0.0, (0, 0), (0, 0)),
        (100.0, 1e-4, (1, 0), (0, 1)),
    ],
)
def test_known_gradients_of_relu(mean, var, of_mean, of_var, dtype):
    inputs = leaves(mean, var, dtype=dtype)
    outputs = TorchBackend(dtype=dtype).gaussian_max(*inputs, 0.0, 0.0)
    for output, expected in zip(outputs, (of_mean, of_var), strict=True):
        gradients = torch.autograd.grad(output, inputs, retain_graph=True)
        assert [g.item() for g in gradients] == pytest.approx(expected, abs=1e-6)


def test_gradients_match_finite_differences_at_ties_and_in_tails():
    inputs = leaves(
        [0.0, 1.0, 1.0, -3.0, 7.0, 0.2],
        [1.0, 0.1, 2.0, 0.5, 0.5, 1e-3],
        [0.0, 1.0, 0.3, 2.0, 1.0, 0.2],
        [1.0, 3.0, 0.4, 0.5, 1.5, 1.0],
    )
    assert torch.autograd.gradcheck(OPS.gaussian_max, inputs, atol=1e-8, rtol=1e-5)


def test_gradients_follow_broadcasting():
    assert torch.autograd.gradcheck(OPS.gaussian_max, leaves([[0.0], [1.0]], 0.5, [0.0, 2.0, -1.0], [[1.0], [2.0]]))
    assert torch.autograd.gradcheck(OPS.maximum, leaves([[0.0], [1.0]], [0.0, 2.0, -1.0]))


@pytest.mark.parametrize("dtype", [torch.float32, torch.float64])
def test_gradients_are_finite_without_variance_and_against_padding(dtype):
    cases = [(m1, v, m2, 0.0) for m1 in (0.0, 1.0, -1e38) for m2 in (0.0, -1e38) for v in (0.0, 1e-44, 1.0)]
    inputs = leaves(*zip(*cases, strict=True), dtype=dtype)
    mean, var = TorchBackend(dtype=dtype).gaussian_max(*inputs)
    assert all(g.isfinite().all() for g in torch.autograd.grad(mean.sum() + var.sum(), inputs))


def test_plain_maximum_has_the_gradient_of_pytorch():
    inputs, weights = leaves([0.0, 1.0, -2.0], [0.0, -1.0, 5.0]), torch.tensor([2.0, 3.0, -5.0])
    ours, theirs = (torch.autograd.grad(f(*inputs), inputs, weights) for f in (OPS.maximum, torch.maximum))
    torch.testing.assert_close(ours, theirs)
