"""U-Nets and their parts, from live modules."""

import bayesian_torch.layers
import pytest
import torch
from numpy.testing import assert_allclose

import pfplab as pfp
from tests.importers.test_live import Custom, assert_same_distribution, first, seeded  # noqa: F401
from tests.importers.tracing.test_ordinary_models import tenth

nn, F = torch.nn, torch.nn.functional


def unet(m, x):
    """With odd sizes, which one level mends by padding and the other by cropping."""
    top = m.top(x).relu()
    middle = m.middle(F.max_pool2d(top, 2)).relu()
    up = m.up(m.bottom(F.max_pool2d(middle, 2)).relu())
    up = F.pad(up, [0, middle.size(3) - up.size(3), 0, middle.size(2) - up.size(2)])
    up = m.resize(m.join(torch.cat([middle, up], 1)).relu())
    return m.out(torch.cat([top[:, :, 1:, : up.shape[3]], up], 1))


def test_a_unet_samples_as_it_does_in_pytorch():
    model = Custom(
        unet,
        top=nn.Conv2d(1, 2, 3, padding=1, padding_mode="reflect"),
        middle=nn.Conv2d(2, 3, 3, padding=1),
        bottom=nn.Conv2d(3, 4, 1),
        up=nn.ConvTranspose2d(4, 3, 2, stride=2),
        join=nn.Conv2d(6, 2, 1),
        resize=nn.Upsample(scale_factor=2, mode="bilinear", align_corners=True),
        out=nn.Conv2d(4, 1, 1),
    )
    x, posterior = torch.randn(1, 1, 7, 5), tenth(model)

    def draw():
        drawn = {name: p + posterior[name].sqrt() * torch.randn_like(p) for name, p in model.named_parameters()}
        return torch.func.functional_call(model, drawn, x)

    assert_same_distribution(pfp.from_torch(model, (1, 7, 5), posterior=posterior), x, draw)


@pytest.mark.parametrize(
    "step",
    [
        nn.PixelShuffle(2),
        nn.PixelUnshuffle(2),
        nn.UpsamplingNearest2d(scale_factor=2),
        nn.UpsamplingBilinear2d((3, 9)),
        lambda x: F.interpolate(x, scale_factor=1.7, mode="bicubic", recompute_scale_factor=True),
        lambda x: F.interpolate(x[:, 0], size=x.shape[-1] + 1, mode="linear"),
        nn.ReflectionPad2d((3, 1, -1, 2)),
        nn.ReplicationPad2d((0, 2, 1, 0)),
        nn.CircularPad2d(2),
    ],
)
def test_resizing_and_padding_give_pytorchs_values(step):
    x = torch.randn(2, 8, 4, 6)
    net = pfp.from_torch(Custom(lambda m, x: step(m.conv(x)), conv=(conv := nn.Conv2d(8, 8, 1))), (8, 4, 6))
    assert_allclose(pfp.propagate(net, x).mean, step(conv(x)).detach(), atol=1e-5)


@pytest.mark.filterwarnings("ignore:Flipout", "ignore:The file does not record whether")
@pytest.mark.parametrize(("rank", "kind"), [(1, "Flipout"), (2, "Reparameterization")])
def test_bayesian_torchs_transposed_convolutions_sample_as_they_do_there_live_and_from_a_file(rank, kind, tmp_path):
    geometry, shape = {"stride": 2, "padding": 1, "output_padding": 1}, (2, *[2] * rank)
    library, plain = getattr(bayesian_torch.layers, f"ConvTranspose{rank}d{kind}"), getattr(nn, f"ConvTranspose{rank}d")
    model = Custom(lambda m, x: first(m.conv(x)), conv=library(2, 2, 3, **geometry, posterior_rho_init=0.0))
    net, x = pfp.from_torch(model, shape), torch.randn(2, *shape)
    assert_same_distribution(net, x, lambda: model(x))
    torch.save(model.state_dict(), tmp_path / "saved")
    for architecture, given in ((Custom(model.steps, conv=plain(2, 2, 3, **geometry)), shape), (net, None)):
        read = pfp.import_checkpoint(tmp_path / "saved", architecture, input_shape=given)
        assert_allclose(pfp.propagate(read, x).var, pfp.propagate(net, x).var, rtol=1e-4)
