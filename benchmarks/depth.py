"""The CPU time of compiling ever deeper perceptrons, with an empty cache."""

import os
import tempfile
import time

import pfplab as pfp

if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as cache:
        os.environ["PFPLAB_CACHE"] = cache
        pfp.compile(pfp.models.mlp(widths=(8,), input_shape=(20,), normalize=None), strategy="pass")  # imports TVM
        for depth in (30, 150, 300):
            net = pfp.models.mlp(widths=(32,) * depth, input_shape=(20,), normalize=None)
            start = time.process_time()
            pfp.compile(net, strategy="pass")
            print(f"{depth} layers: {time.process_time() - start:.1f} s")
