"""A small U-Net with Monte-Carlo dropout, which segments two overlapping digits, against a long sampling run.

It trains for about a minute, and then prints the worths of accuracy.py, on random pixels of each image.
"""

import functools
import warnings

import numpy as np
import torch
from torch import nn

import pfplab as pfp
from pfplab.fidelity.measure import Yardstick
from pfplab.fidelity.pixels import PixelSample
from pfplab.strategies.fixed import DRAWS as FIXED_DRAWS

INPUT_SHAPE, DRAWS, REFERENCE_SEED = (1, 28, 40), 2048, 100

_DIGITS, _TEST_EXAMPLES, _STEPS, _BATCH = (0, 1, 7), 200, 700, 16


def block(inputs: int, outputs: int) -> nn.Module:
    return nn.Sequential(nn.Conv2d(inputs, outputs, 3, padding=1), nn.BatchNorm2d(outputs), nn.ReLU())


class UNet(nn.Module):
    def __init__(self, classes: int) -> None:
        super().__init__()
        self.down1, self.down2 = block(1, 8), block(8, 16)
        self.middle = nn.Sequential(block(16, 32), nn.Dropout2d(0.1), block(32, 32), nn.Dropout2d(0.1), block(32, 16))
        self.up2, self.up1 = nn.Sequential(block(32, 8), nn.Dropout(0.1)), block(16, 8)
        self.pool, self.grow, self.out = nn.MaxPool2d(2), nn.Upsample(scale_factor=2), nn.Conv2d(8, classes, 1)

    def forward(self, x: torch.Tensor) -> torch.Tensor:
        fine = self.down1(x)
        coarse = self.down2(self.pool(fine))
        x = self.up2(torch.cat([coarse, self.grow(self.middle(self.pool(coarse)))], 1))
        return self.out(self.up1(torch.cat([fine, self.grow(x)], 1)))


def scenes(images: np.ndarray, classes: np.ndarray, count: int, rng: np.random.Generator) -> tuple[np.ndarray, ...]:
    """Pairs of overlapping images, and for each pixel the class of the one on top, or 0 for the background."""
    x, y = np.zeros((count, *INPUT_SHAPE), np.float32), np.zeros((count, *INPUT_SHAPE[1:]), np.int64)
    for scene, mask in zip(x[:, 0], y, strict=True):
        for left in rng.permutation([rng.integers(3), rng.integers(10, 13)]):
            image = images[which := rng.integers(len(images)), 0]
            scene[:, left : left + 28] = np.maximum(scene[:, left : left + 28], image)
            mask[:, left : left + 28][image > 0.3] = classes[which]
    return x, y


def trained() -> tuple[pfp.Network, np.ndarray, np.ndarray]:
    """The imported network, test scenes of other digits than those of training, and scenes of Fashion-MNIST."""
    rng, (images, labels) = np.random.default_rng(0), pfp.datasets.load("mnist", "sample")
    kept = np.isin(labels, _DIGITS)
    images, classes = images[kept], 1 + np.searchsorted(_DIGITS, labels[kept])
    torch.manual_seed(0)
    model = UNet(1 + len(_DIGITS))
    optimiser = torch.optim.Adam(model.parameters())
    schedule = torch.optim.lr_scheduler.OneCycleLR(optimiser, 0.01, total_steps=_STEPS)
    for _ in range(_STEPS):
        x, y = map(torch.tensor, scenes(images[150:], classes[150:], _BATCH, rng))
        optimiser.zero_grad()
        nn.functional.cross_entropy(model(x), y).backward()
        optimiser.step()
        schedule.step()
    net = pfp.from_torch(model.eval(), INPUT_SHAPE, dropout=True, task="segmentation")
    test, _ = scenes(images[:150], classes[:150], _TEST_EXAMPLES, rng)
    unfamiliar, _ = scenes(*pfp.datasets.load("fashion-mnist", "sample"), _TEST_EXAMPLES, rng)
    return net, test, unfamiliar


def main() -> None:
    warnings.simplefilter("ignore", UserWarning)  # that the pass is poor is what this measures
    net, *sets = trained()
    strategy, sampler = pfp.compile(net).strategy, pfp.compile_sampler(net.body)
    methods = {"default": pfp.compile(net.body, strategy=strategy), "pass": pfp.compile(net.body, strategy="pass")}
    print(f"The default strategy is {strategy!r}.")
    for kind, x in zip(("In distribution", "Out of distribution"), sets, strict=True):
        pixels = PixelSample.of(net.head, len(x))
        draws = pixels.draws(functools.partial(sampler, n=DRAWS, seed=REFERENCE_SEED, progress=False), x, DRAWS)
        yardstick = Yardstick(pixels.head.draws(draws))
        for name, model in methods.items():
            found = yardstick.evidence(pixels.result(model, x, 0 if model.strategy == "pass" else FIXED_DRAWS))
            print(f"{kind}, {name}: worth {found.worth}, ratio {found.ratio:.2f}, on {pixels.note}", flush=True)


if __name__ == "__main__":
    main()
