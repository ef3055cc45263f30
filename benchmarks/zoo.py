"""Ordinary networks, as people train them in PyTorch, for accuracy.py. Each is trained once and then kept in the cache.

    python benchmarks/zoo.py [NAME ...]   # trains them: about twenty minutes for all, on one core

Training needs the development install, and the full MNIST, Fashion-MNIST and UCI sets.
"""

import sys
from collections.abc import Callable
from itertools import pairwise
from typing import Any, NamedTuple

import architectures as kinds
import numpy as np
import torch
from torch import nn
from torch.nn import functional

import pfplab as pfp
from pfplab.files.cache import cache_dir

DIGITS, FASHION, SERIES, CATEGORIES = "mnist", "fashion-mnist", "series", "energy with categories"
BATCH_SIZE = 64


class Recipe(NamedTuple):
    """A model, its data, and how it becomes Bayesian: "dropout", "ivon", "backprop" (Bayes by backprop) or "blitz"."""

    build: Callable[[], nn.Module]
    data: str
    method: str
    steps: int = 2000
    task: str = "classes"
    ivon_rate: float = 0.05


class Skip(nn.Sequential):
    def forward(self, x: torch.Tensor) -> torch.Tensor:
        return functional.relu(x + super().forward(x))


def mlp(*widths: int, p: float = 0, activation: Any = nn.ReLU, norm: Any = nn.Identity) -> nn.Sequential:
    hidden = [(nn.Linear(a, b), norm(b), activation(), nn.Dropout(p)) for a, b in pairwise(widths[:-1])]
    kept = (layer for block in hidden for layer in block if getattr(layer, "p", 1))
    return nn.Sequential(nn.Flatten(), *kept, nn.Linear(*widths[-2:]))


def conv(inputs: int, outputs: int, *after: nn.Module, stride: int = 1) -> nn.Sequential:
    return nn.Sequential(nn.Conv2d(inputs, outputs, 3, stride, 1), *after)


def normed(inputs: int, outputs: int, stride: int = 1) -> nn.Sequential:
    return conv(inputs, outputs, nn.BatchNorm2d(outputs), nn.ReLU(), stride=stride)


def pooled(inputs: int, outputs: int, *after: nn.Module, activation: Any = nn.ReLU, pool: Any = nn.MaxPool2d) -> Any:
    return conv(inputs, outputs, activation(), pool(2), *after)


def averaged(channels: int, classes: int = 10) -> nn.Sequential:
    return nn.Sequential(nn.AdaptiveAvgPool2d(1), nn.Flatten(), nn.Linear(channels, classes))


def dropout_cnn() -> nn.Module:
    blocks = (pooled(a, b, nn.Dropout(0.25)) for a, b in pairwise((1, 16, 32, 64)))
    return nn.Sequential(*blocks, mlp(576, 128, 10, p=0.5))


def batch_norm_cnn() -> nn.Module:
    channels, strides = (1, 16, 16, 32, 32, 32, 64, 64), (1, 2, 1, 2, 1, 1, 1)
    return nn.Sequential(*(normed(*pair, s) for pair, s in zip(pairwise(channels), strides, strict=True)), averaged(64))


def residual_cnn(p: float, width: int = 16) -> nn.Module:
    def block(channels: int) -> nn.Module:
        dropout = nn.Dropout2d(p) if p else nn.Identity()
        return Skip(normed(channels, channels), dropout, conv(channels, channels, nn.BatchNorm2d(channels)))

    return nn.Sequential(
        normed(1, width, 2), block(width), normed(width, 2 * width, 2), block(2 * width), averaged(2 * width)
    )


def lenet(activation: Any = nn.ReLU, pool: Any = nn.MaxPool2d, p: float = 0, classes: int = 10) -> nn.Module:
    blocks = (pooled(a, b, activation=activation, pool=pool) for a, b in pairwise((1, 8, 16)))
    return nn.Sequential(*blocks, mlp(784, 64, classes, p=p, activation=activation))


def signal_cnn(p: float = 0.1) -> nn.Module:
    """It reads an image as 28 channels of a signal."""
    blocks = [(nn.Conv1d(a, b, 5), nn.ReLU(), nn.Dropout1d(p), nn.MaxPool1d(2)) for a, b in pairwise((28, 32, 48))]
    return nn.Sequential(nn.Flatten(1, 2), *blocks[0], *blocks[1], mlp(192, 10))


def vgg(p: float) -> nn.Module:
    blocks = ((normed(a, b), normed(b, b), nn.MaxPool2d(2), nn.Dropout(p)) for a, b in pairwise((1, 8, 16)))
    return nn.Sequential(*(layer for block in blocks for layer in block), mlp(784, 64, 10, p=p))


def group_norm_cnn() -> nn.Module:
    blocks = (conv(a, b, nn.GroupNorm(4, b), nn.ReLU(), stride=2) for a, b in pairwise((1, 16, 32, 64)))
    return nn.Sequential(*blocks, averaged(64))


def pytorch_example() -> nn.Module:
    front = conv(1, 16, nn.ReLU()), pooled(16, 32, nn.Dropout(0.25))
    return nn.Sequential(*front, mlp(6272, 64, 10, p=0.5))


#: The check without data and `adapt` were designed with these in view.
SEEN = {
    "dropout-cnn": Recipe(dropout_cnn, FASHION, "dropout", 2500),
    "ivon-deep-cnn": Recipe(batch_norm_cnn, FASHION, "ivon", 1500),
    "dropout-deep-mlp": Recipe(lambda: mlp(784, *[128] * 5, 10, p=0.2), DIGITS, "dropout", 5000),
    "ivon-mlp": Recipe(lambda: mlp(784, 128, 128, 10), DIGITS, "ivon", 4000),
    "ivon-lenet": Recipe(lenet, DIGITS, "ivon"),
    "backprop-mlp": Recipe(lambda: mlp(784, 200, 10), FASHION, "backprop", 3000),
    "backprop-tanh-cnn": Recipe(lambda: lenet(nn.Tanh, nn.AvgPool2d), DIGITS, "backprop"),
    "last-dropout-lenet": Recipe(lambda: lenet(p=0.5), DIGITS, "dropout"),
    "dropout-gelu-mlp": Recipe(
        lambda: mlp(784, 128, 128, 10, p=0.1, activation=nn.GELU, norm=nn.LayerNorm), FASHION, "dropout", 4000
    ),
    "dropout-concrete": Recipe(lambda: mlp(8, 50, 50, 1, p=0.1), "concrete", "dropout", 4000, "regression"),
    "dropout-resnet": Recipe(lambda: residual_cnn(0.1), DIGITS, "dropout", 1200),
    "ivon-resnet": Recipe(lambda: residual_cnn(0), FASHION, "ivon", 1200),
    "dropout-signal-cnn": Recipe(signal_cnn, DIGITS, "dropout", 3000),
    "dropout-wide-cnn": Recipe(pytorch_example, DIGITS, "dropout", 1000),
    "dropout-tanh-mlp": Recipe(lambda: mlp(784, 256, 64, 10, p=0.3, activation=nn.Tanh), FASHION, "dropout", 4000),
    "dropout-batch-norm-mlp": Recipe(
        lambda: mlp(784, 256, 128, 64, 10, p=0.3, norm=nn.BatchNorm1d), DIGITS, "dropout", 4000
    ),
    "backprop-lenet": Recipe(lenet, FASHION, "backprop", 3000),
    "backprop-deep-mlp": Recipe(lambda: mlp(784, *[64] * 4, 10, activation=nn.LeakyReLU), DIGITS, "backprop", 4000),
    "ivon-silu-cnn": Recipe(lambda: lenet(nn.SiLU), FASHION, "ivon"),
    "dropout-binary-cnn": Recipe(lambda: lenet(p=0.3, classes=1), DIGITS, "dropout", task="binary"),
    "ivon-multilabel-mlp": Recipe(lambda: mlp(784, 64, 64, 4), DIGITS, "ivon", 4000, "multilabel"),
    "ivon-concrete": Recipe(lambda: mlp(8, 50, 50, 1), "concrete", "ivon", 4000, "regression"),
}

#: These were trained only once the check was fixed.
UNSEEN = {
    "ivon-digit-resnet": Recipe(lambda: residual_cnn(0, 24), DIGITS, "ivon", 800),
    "ivon-vgg": Recipe(lambda: vgg(0), FASHION, "ivon", 1000),
    "dropout-vgg": Recipe(lambda: vgg(0.15), DIGITS, "dropout", 1000),
    "ivon-group-norm-cnn": Recipe(group_norm_cnn, FASHION, "ivon", 1200),
    "ivon-signal-cnn": Recipe(lambda: signal_cnn(0), FASHION, "ivon", 3000),
    "ivon-fashion-lenet": Recipe(lenet, FASHION, "ivon", 3000),
    "ivon-batch-norm-mlp": Recipe(lambda: mlp(784, *[96] * 5, 10, norm=nn.BatchNorm1d), FASHION, "ivon", 4000),
    "backprop-average-cnn": Recipe(lambda: lenet(pool=nn.AvgPool2d), FASHION, "backprop"),
    "backprop-elu-mlp": Recipe(lambda: mlp(784, 100, 100, 10, activation=nn.ELU), DIGITS, "backprop", 4000),
    "dropout-sigmoid-mlp": Recipe(
        lambda: mlp(784, 200, 100, 10, p=0.5, activation=nn.Sigmoid), DIGITS, "dropout", 4000
    ),
    "dropout-multilabel-cnn": Recipe(lambda: lenet(nn.Tanh, p=0.2, classes=4), FASHION, "dropout", task="multilabel"),
    "backprop-energy": Recipe(lambda: mlp(8, 50, 50, 1), "energy", "backprop", 4000, "regression"),
}

#: Attention, recurrence, gates and embeddings. The rules were designed with only the first two in view.
KINDS = {
    "ivon-vit": Recipe(kinds.VisionTransformer, DIGITS, "ivon", 1500),
    "ivon-lstm": Recipe(kinds.RowReader, DIGITS, "ivon", 3000, ivon_rate=0.3),
    "ivon-mobilenet": Recipe(kinds.mobilenet, FASHION, "ivon", 1200),
    "blitz-lstm-forecaster": Recipe(kinds.blitz_forecaster, SERIES, "blitz", 800, "regression"),
    "ivon-tabular": Recipe(kinds.Tabular, CATEGORIES, "ivon", 4000, "regression"),
    "dropout-vit": Recipe(lambda: kinds.VisionTransformer(32, 2, p=0.1), FASHION, "dropout", 1500),
    "ivon-bidirectional-gru": Recipe(
        lambda: kinds.RowReader(nn.GRU, 24, bidirectional=True), FASHION, "ivon", 1500, ivon_rate=0.3
    ),
    "backprop-lstm-forecaster": Recipe(
        lambda: kinds.Forecaster(nn.LSTM(1, 32, batch_first=True)), SERIES, "backprop", 500, "regression"
    ),
    "dropout-gru-forecaster": Recipe(
        lambda: kinds.Forecaster(nn.GRU(1, 32, 2, batch_first=True, dropout=0.2), 0.2),
        SERIES,
        "dropout",
        600,
        "regression",
    ),
    "ivon-causal-forecaster": Recipe(kinds.CausalForecaster, SERIES, "ivon", 2000, "regression", 0.01),
    "dropout-tabular": Recipe(lambda: kinds.Tabular(0.1), CATEGORIES, "dropout", 4000, "regression"),
}
RECIPES = SEEN | UNSEEN | KINDS


def series(split: str, steps: int = 48) -> tuple[np.ndarray, np.ndarray]:
    """Sums of two sines of random periods, with noise, and the value that follows each."""
    rng, count = np.random.default_rng(split == "train"), 2000
    periods, phases = rng.uniform((8, 30), (16, 60), (count, 1, 2)), rng.uniform(0, 2 * np.pi, (count, 1, 2))
    waves = np.sin(2 * np.pi * np.arange(steps + 1)[:, None] / periods + phases).sum(axis=2, keepdims=True)
    values = (waves + 0.2 * rng.standard_normal(waves.shape)).astype(np.float32)
    return values[:, :-1], values[:, -1, 0]


def table(name: str, split: str) -> tuple[np.ndarray, np.ndarray]:
    """A UCI set, with the inputs and the target standardised by its training split. Or else `series`."""
    if name == SERIES:
        return series(split)
    if name == CATEGORIES:  # a building's orientation and its kind of glazing come last, as indices
        (x, y), raw = table("energy", split), pfp.datasets.load("energy", split)[0]
        return np.column_stack([np.delete(x, [5, 7], 1), raw[:, 5] - 2, raw[:, 7]]).astype(np.float32), y
    pairs = zip(pfp.datasets.load(name, split), pfp.datasets.load(name, "train"), strict=True)
    x, y = (((values - train.mean(0)) / train.std(0)).astype(np.float32) for values, train in pairs)
    return x, y


def training_set(recipe: Recipe) -> tuple[torch.Tensor, torch.Tensor]:
    """The labels of a binary or multi-label task are the last binary digits of the class."""
    x, y = table(recipe.data, "train") if recipe.task == "regression" else pfp.datasets.load(recipe.data, "train")
    if bits := {"binary": 1, "multilabel": 4}.get(recipe.task):
        y = (y[:, None] >> np.arange(bits) & 1).astype(np.float32)
    return torch.tensor(x), torch.tensor(y.reshape(-1, 1) if recipe.task == "regression" else y)


def train(recipe: Recipe) -> pfp.Network:
    import ivon
    from bayesian_torch.models.dnn_to_bnn import dnn_to_bnn, get_kl_loss
    from blitz.losses import kl_divergence_from_nn

    torch.manual_seed(0)
    (x, y), model = training_set(recipe), recipe.build()
    losses = {"classes": functional.cross_entropy, "regression": lambda f, y: (f - y).square().mean() / (2 * 0.3**2)}
    loss = losses.get(recipe.task, functional.binary_cross_entropy_with_logits)
    if recipe.method == "backprop":
        prior = {"prior_mu": 0.0, "prior_sigma": 1.0, "posterior_mu_init": 0.0, "posterior_rho_init": -3.0}
        dnn_to_bnn(model, prior | {"type": "Reparameterization", "moped_enable": False})
    is_ivon = recipe.method == "ivon"
    if is_ivon:
        hessian = 10.0 if recipe.task == "regression" else 0.1
        optimizer = ivon.IVON(model.parameters(), lr=recipe.ivon_rate, ess=len(x), hess_init=hessian, weight_decay=1e-3)
    else:
        optimizer = torch.optim.Adam(model.parameters(), 2e-3)
    schedule = torch.optim.lr_scheduler.CosineAnnealingLR(optimizer, recipe.steps)

    def backward(rows: torch.Tensor) -> None:
        optimizer.zero_grad()
        divergence = get_kl_loss(model) / BATCH_SIZE if recipe.method == "backprop" else 0
        misfit = loss(model(x[rows]), y[rows])  # blitz's divergence is that of the last draw
        (misfit + (kl_divergence_from_nn(model) / len(x) if recipe.method == "blitz" else divergence)).backward()

    for rows in torch.randint(len(x), (recipe.steps, BATCH_SIZE)):
        if is_ivon:
            with optimizer.sampled_params(train=True):
                backward(rows)
        else:
            backward(rows)
        optimizer.step()
        schedule.step()
    task = {} if recipe.task == "classes" else {"task": recipe.task}
    return pfp.from_torch(
        model.eval(),
        x.shape[1:],
        posterior=optimizer if is_ivon else None,
        dropout=recipe.method == "dropout",
        noise=0.3 if recipe.task == "regression" else None,
        **task,
    )


def load(name: str) -> pfp.Network:
    path = cache_dir("zoo") / f"{name}.safetensors"
    if not path.exists():
        pfp.save(train(RECIPES[name]), path)
    return pfp.load(path)


if __name__ == "__main__":
    for name in sys.argv[1:] or RECIPES:
        load(name)
        print(f"{name} is trained.", flush=True)
