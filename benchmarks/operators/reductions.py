"""The approximate rules of Reduce against NumPy on draws, and the rounding of the moments."""

import itertools

import numpy as np
import torch

import pfplab as pfp

DRAWS = 200_000
ROWS = 12
TWINS = {
    "std": lambda x: x.std(-1),
    "max": lambda x: x.max(-1),
    "median": lambda x: np.sort(x)[..., (x.shape[-1] - 1) // 2],
}


def inputs(rng: np.random.Generator, count: int) -> dict[str, pfp.Gaussian]:
    mean = rng.normal(size=(ROWS, count))
    return {
        "identical": pfp.Gaussian(np.zeros((1, count)), 1),
        "alike": pfp.Gaussian(mean, rng.uniform(0.1, 1, mean.shape)),
        "unlike": pfp.Gaussian(mean, 10 ** rng.uniform(-4, 2, mean.shape)),
    }


def main() -> None:
    rng, worst, winning = np.random.default_rng(0), {}, 0.0
    for count in (2, 3, 4, 9, 64):
        noise = rng.normal(size=(DRAWS, count))
        for (family, x), (op, twin) in itertools.product(inputs(rng, count).items(), TWINS.items()):
            results = (twin(mean + std * noise) for mean, std in zip(x.mean, x.std, strict=True))
            mean, std = np.transpose([(result.mean(), result.std()) for result in results])
            out = pfp.layers.Reduce(op)(x)
            errors = [np.abs((out.mean - mean) / std).max(), np.abs(out.std / std - 1).max()]
            worst[op, family] = np.maximum(worst.get((op, family), 0), errors)
            probs = pfp.ranks.argmedian_probs(x) if op == "median" else pfp.ranks.argmax_probs(x)
            winning = max(winning, np.abs(probs.sum(1) - 1).max())
    print(f"Worst error in sampled standard deviations; {DRAWS:,} draws have a standard error of {DRAWS**-0.5:.3f}")
    for (op, family), (in_mean, in_std) in sorted(worst.items()):
        print(f"{op:7} {family:10} mean {in_mean:.3f}   std {in_std:.3f}")
    print(f"Probabilities of winning, which are not normalised, miss a sum of one by {winning:.0e}")

    values = (1e6 + rng.normal(size=100_000)).astype(np.float32)
    _, var = pfp.moments.mean_and_var(torch.tensor(values))
    print(f"Float32 variance of 100,000 draws of N(1e6, 1): off by {abs(float(var) / values.var(dtype=float) - 1):.0e}")


if __name__ == "__main__":
    main()
