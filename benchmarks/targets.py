"""Time the compiled pass against the deterministic network in ONNX Runtime. Needs a quiet machine."""

from functools import partial

import pfplab as pfp
from pfplab.analysis.onnx_twin import onnx_session
from pfplab.analysis.timing import time_calls


def main() -> None:
    net = pfp.load("lenet5")
    x = pfp.datasets.load("mnist", "sample")[0][:1]
    times = time_calls({"pfp": partial(pfp.compile(net), x), "onnx": partial(onnx_session(net), x)}, seconds=3)
    ours, theirs = (times[name].median * 1e6 for name in ("pfp", "onnx"))
    print(f"LeNet-5, batch 1: {ours:.1f} µs against {theirs:.1f} µs, {ours / theirs:.2f}×")


if __name__ == "__main__":
    main()
