"""A pretrained vision transformer at 224×224: its import against PyTorch, and the cost of its default compile.

It needs the `dev` extra and transformers, and downloads facebook/dinov2-small (88 MB) from Hugging Face.
"""

import os
import resource
import sys
import tempfile
import time
from collections.abc import Callable

import numpy as np
import torch
from imagenet import SIZE, images
from transformers import AutoModel

import pfplab as pfp
from pfplab.analysis.speed.runtimes import onnx_session

CLASSES, EXAMPLES, DRAWS = 10, 2, 256
DEVIATION = 0.05
MEAN, STD = np.float32([[0.485, 0.456, 0.406], [0.229, 0.224, 0.225]])[:, :, None, None]


class Classifier(torch.nn.Module):
    """DINOv2 with a linear head on its class token."""

    def __init__(self) -> None:
        super().__init__()
        self.backbone = AutoModel.from_pretrained("facebook/dinov2-small", use_kernels=False)
        self.head = torch.nn.Linear(self.backbone.config.hidden_size, CLASSES)

    def forward(self, x: torch.Tensor) -> torch.Tensor:
        return self.head(self.backbone(pixel_values=x).last_hidden_state[:, 0])


def posterior_of(model: Classifier) -> dict[str, torch.Tensor]:
    """The variances of the last block and the head."""
    random = {*model.backbone.encoder.layer[-1].parameters(), *model.head.parameters()}
    return {name: (DEVIATION * each) ** 2 for name, each in model.named_parameters() if each in random}


def pytorch_draws(model: Classifier, x: torch.Tensor) -> np.ndarray:
    """Independent draws. The blocks before the last are not random, so they run once."""
    tokens = model.backbone.embeddings(x)
    *fixed, last = model.backbone.encoder.layer
    for block in fixed:
        tokens = block(tokens)

    def drawn(module: torch.nn.Module, x: torch.Tensor) -> torch.Tensor:
        weights = {name: each * (1 + DEVIATION * torch.randn_like(each)) for name, each in module.named_parameters()}
        return torch.func.functional_call(module, weights, x)

    return np.stack([drawn(model.head, model.backbone.layernorm(drawn(last, tokens))[:, 0]) for _ in range(DRAWS)])


def seconds(run: Callable[[np.ndarray], object], x: np.ndarray) -> float:
    """The quickest of three calls."""
    times = []
    for _ in range(3):
        start = time.perf_counter()
        run(x)
        times.append(time.perf_counter() - start)
    return min(times)


def report(step: str, start: float) -> None:
    peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * (1 if sys.platform == "darwin" else 1024)
    print(f"{step}: {time.perf_counter() - start:.0f} s, peak memory so far {peak / 1e9:.2f} GB", flush=True)


def main() -> None:
    torch.manual_seed(0)
    torch.set_grad_enabled(False)
    model, x = Classifier().eval(), (images(EXAMPLES) - MEAN) / STD

    start = time.perf_counter()
    net = pfp.from_torch(model, (3, SIZE, SIZE), posterior=posterior_of(model), task="classes")
    report("Import", start)
    start = time.perf_counter()
    fast = pfp.compile(net)
    report("Default compile", start)
    print(fast)

    plain, expected = pfp.compile_twin(net), model(torch.tensor(x)).numpy()
    print(f"Mean weights: the logits are within {np.abs(plain(x) - expected).max():.1e} of PyTorch's")
    ours, theirs = fast(x), pytorch_draws(model, torch.tensor(x))
    std = theirs.std(axis=0, ddof=1)
    error, ratio = np.sqrt(np.mean(((ours.mean - theirs.mean(axis=0)) / std) ** 2)), ours.std / std
    print(
        f"Against {DRAWS} of PyTorch's draws: the means are off by {error:.2f} deviations, where those draws alone "
        f"explain {DRAWS**-0.5:.2f}. The deviations have a ratio of {ratio.mean():.2f} "
        f"({ratio.min():.2f} to {ratio.max():.2f})."
    )
    own, ours_plain, onnx = (seconds(run, x[:1]) for run in (fast, plain, onnx_session(net)))
    print(
        f"One image: {own:.2f} s, which is {own / ours_plain:.1f} times our plain pass "
        f"and {own / onnx:.1f} times ONNX Runtime's"
    )


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as cache:
        os.environ["PFPLAB_CACHE"] = cache
        main()
