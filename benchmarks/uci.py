"""Test NLL and RMSE on four UCI sets: one hidden layer of 50, the 20 standard splits, one recipe for all."""

import math

import numpy as np
from scipy import special, stats

import pfplab as pfp

FOLDS, STEPS, BATCH_SIZE, DRAWS = 20, 600, 256, 1000
# Mean-field VI in google/uncertainty-baselines, whose splits may differ.
PUBLISHED_NLL = {"concrete": 3.22, "energy": 0.93, "wine": 1.00, "yacht": 2.01}


def fit(x: np.ndarray, y: np.ndarray) -> pfp.Network:
    epochs = STEPS // math.ceil(len(x) / BATCH_SIZE)
    return pfp.training.train(
        pfp.models.regressor(x, y, widths=(50,)),
        x,
        y,
        method="pfp",
        epochs=epochs,
        batch_size=BATCH_SIZE,
        learning_rate=0.05,
        kl_warmup=epochs,
        progress=False,
    ).network


def scores(net: pfp.Network, x: np.ndarray, y: np.ndarray) -> tuple[float, float, float]:
    """The NLL of one pass's Gaussian and of the draws' mixture, and the pass's RMSE, in the targets' units."""
    head, out, draws = net[-1], pfp.propagate(net, x), np.asarray(pfp.sample(net, x, DRAWS, progress=False))
    noise = np.exp(head.log_var) * head.std**2
    one_pass = stats.norm.logpdf(y, out.mean[:, 0], np.sqrt(out.var[:, 0] + noise))
    sampled = special.logsumexp(stats.norm.logpdf(y, draws[..., 0], np.sqrt(noise)), axis=0) - math.log(DRAWS)
    return -one_pass.mean(), -sampled.mean(), math.sqrt(np.square(y - out.mean[:, 0]).mean())


def main() -> None:
    print(f"| Data set | NLL, one pass | NLL, {DRAWS:,} draws | RMSE | Published NLL |\n|---|---|---|---|---|")
    for name, published in PUBLISHED_NLL.items():
        rows = [
            scores(fit(*pfp.datasets.load(name, "train", fold=fold)), *pfp.datasets.load(name, "test", fold=fold))
            for fold in range(FOLDS)
        ]
        cells = (f"{mean:.3f} ± {error:.3f}" for mean, error in zip(np.mean(rows, 0), stats.sem(rows), strict=True))
        print(f"| {name} | {' | '.join(cells)} | {published:.2f} |", flush=True)


if __name__ == "__main__":
    main()
