"""Networks with attention, recurrence, gates and embeddings, as people write them in PyTorch. zoo.py trains them."""

import torch
from torch import nn


class VisionTransformer(nn.Module):
    """Sixteen patches and a class token."""

    def __init__(self, width: int = 48, depth: int = 3, heads: int = 4, p: float = 0.0) -> None:
        super().__init__()
        self.patches = nn.Conv2d(1, width, 7, 7)
        self.token, self.positions = (nn.Parameter(0.1 * torch.randn(1, count, width)) for count in (1, 17))
        block = nn.TransformerEncoderLayer(width, heads, 2 * width, p, "gelu", batch_first=True, norm_first=True)
        self.encoder = nn.TransformerEncoder(block, depth, nn.LayerNorm(width), enable_nested_tensor=False)
        self.head = nn.Linear(width, 10)

    def forward(self, x: torch.Tensor) -> torch.Tensor:
        tokens = torch.cat([self.token.expand(len(x), -1, -1), self.patches(x).flatten(2).transpose(1, 2)], 1)
        return self.head(self.encoder(tokens + self.positions)[:, 0])


class RowReader(nn.Module):
    """It reads an image as a sequence of 28 rows."""

    def __init__(self, kind: type[nn.RNNBase] = nn.LSTM, hidden: int = 64, **options: object) -> None:
        super().__init__()
        self.recurrent = kind(28, hidden, batch_first=True, **options)
        self.head = nn.Linear(hidden * (1 + self.recurrent.bidirectional), 10)

    def forward(self, x: torch.Tensor) -> torch.Tensor:
        return self.head(self.recurrent(x[:, 0])[0][:, -1])


class Forecaster(nn.Module):
    """The next value of a series, from the last state of a `recurrent` layer with 32 units."""

    def __init__(self, recurrent: nn.Module, p: float = 0.0) -> None:
        super().__init__()
        self.recurrent, self.head = recurrent, nn.Sequential(nn.Dropout(p), nn.Linear(32, 1))

    def forward(self, x: torch.Tensor) -> torch.Tensor:
        return self.head(self.recurrent(x)[0][:, -1])


def blitz_forecaster(kind: str = "BayesianLSTM") -> nn.Module:
    from blitz import modules

    return Forecaster(getattr(modules, kind)(1, 32, prior_sigma_1=1, posterior_rho_init=-3))


class CausalForecaster(nn.Module):
    """One block of attention, written by hand, with a gated feed-forward layer."""

    def __init__(self, steps: int = 48, width: int = 24) -> None:
        super().__init__()
        self.embed, self.positions = nn.Linear(1, width), nn.Embedding(steps, width)
        self.qkv, self.gated = nn.Linear(width, 3 * width), nn.Sequential(nn.Linear(width, 2 * width), nn.GLU())
        self.norm, self.head = nn.LayerNorm(width), nn.Linear(width, 1)

    def forward(self, x: torch.Tensor) -> torch.Tensor:
        steps = x.shape[1]
        x = self.embed(x) + 0.3 * self.positions(torch.arange(steps))
        queries, keys, values = self.qkv(x).chunk(3, -1)
        scores = queries @ keys.mT / keys.shape[-1] ** 0.5
        x = x + scores.masked_fill(torch.ones(steps, steps).triu(1) > 0, -torch.inf).softmax(-1) @ values
        return self.head((x + self.gated(self.norm(x)))[:, -1])


class Tabular(nn.Module):
    """Six real columns, and then two categories with four and six values."""

    def __init__(self, p: float = 0.0) -> None:
        super().__init__()
        self.embeddings = nn.ModuleList([nn.Embedding(4, 3), nn.Embedding(6, 3)])
        hidden = nn.Linear(12, 64), nn.ReLU(), nn.Dropout(p), nn.Linear(64, 32), nn.ReLU(), nn.Dropout(p)
        self.layers = nn.Sequential(*hidden, nn.Linear(32, 1))

    def forward(self, x: torch.Tensor) -> torch.Tensor:
        categories = [embed(x[:, 6 + column].long()) for column, embed in enumerate(self.embeddings)]
        return self.layers(torch.cat([x[:, :6], *categories], 1))


class InvertedResidual(nn.Module):
    """The block of MobileNetV3, with squeeze-and-excitation."""

    def __init__(self, inputs: int, inner: int, outputs: int, stride: int) -> None:
        super().__init__()
        self.expand = nn.Sequential(
            *(nn.Conv2d(inputs, inner, 1, bias=False), nn.BatchNorm2d(inner), nn.Hardswish()),
            *(nn.Conv2d(inner, inner, 3, stride, 1, groups=inner, bias=False), nn.BatchNorm2d(inner), nn.Hardswish()),
        )
        squeezed = nn.AdaptiveAvgPool2d(1), nn.Conv2d(inner, inner // 4, 1), nn.ReLU()
        self.excite = nn.Sequential(*squeezed, nn.Conv2d(inner // 4, inner, 1), nn.Hardsigmoid())
        self.project = nn.Sequential(nn.Conv2d(inner, outputs, 1, bias=False), nn.BatchNorm2d(outputs))

    def forward(self, x: torch.Tensor) -> torch.Tensor:
        inner = self.expand(x)
        out = self.project(inner * self.excite(inner))
        return out + x if out.shape == x.shape else out


def mobilenet() -> nn.Module:
    stem = nn.Conv2d(1, 8, 3, 2, 1, bias=False), nn.BatchNorm2d(8), nn.Hardswish()
    blocks = (InvertedResidual(*sizes) for sizes in ((8, 16, 16, 2), (16, 32, 16, 1), (16, 48, 32, 2)))
    return nn.Sequential(*stem, *blocks, nn.AdaptiveAvgPool2d(1), nn.Flatten(), nn.Linear(32, 10))
