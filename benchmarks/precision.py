"""The worst error of each compiled type against the float64 reference."""

import numpy as np

import pfplab as pfp


def main() -> None:
    x, _ = pfp.datasets.load("mnist", "sample")
    print("| Model | `dtype` | Mean, in standard deviations | Variance, relative |\n|---|---|---|---|")
    for name in ("lenet5", "mlp"):
        net = pfp.load(name)
        exact = pfp.propagate(net, x)
        for dtype in ("float64", "float32", "float16"):
            out = pfp.compile(net, dtype=dtype, strategy="pass")(x)
            errors = np.abs((out.mean - exact.mean) / exact.std).max(), np.abs(out.var / exact.var - 1).max()
            print(f"| `{name}` | {dtype} | {errors[0]:.0e} | {errors[1]:.0e} |")


if __name__ == "__main__":
    main()
