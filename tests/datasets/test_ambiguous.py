import dataclasses
import functools
import hashlib
import threading
from http.server import HTTPServer, SimpleHTTPRequestHandler

import numpy as np
import pytest
import torch

import pfplab as pfp
from pfplab.datasets import ambiguous


def test_each_image_comes_once_for_each_label(tmp_path, monkeypatch):
    monkeypatch.setenv("PFPLAB_CACHE", str(tmp_path / "cache"))
    monkeypatch.setenv("no_proxy", "*")
    images, labels = torch.linspace(0, 1, 4 * 784).reshape(4, 1, 28, 28), torch.arange(40).reshape(4, 10) % 7
    with HTTPServer(("127.0.0.1", 0), functools.partial(SimpleHTTPRequestHandler, directory=tmp_path)) as server:
        files = []
        for file, tensor in zip(ambiguous.FILES, (images, labels), strict=True):
            torch.save(tensor, tmp_path / file.name)
            md5 = hashlib.md5((tmp_path / file.name).read_bytes()).hexdigest()
            files.append(dataclasses.replace(file, base_url=f"http://127.0.0.1:{server.server_port}", checksum=md5))
        monkeypatch.setattr(ambiguous, "FILES", files)
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        x, y = pfp.datasets.load("ambiguous-mnist", "test")
        server.shutdown()
    assert y.tolist() == labels[2:].ravel().tolist()
    noise = (x - images[2:].numpy().repeat(10, axis=0)) / 0.3081
    assert noise.std() == pytest.approx(0.05, rel=4 / np.sqrt(2 * x.size))


def test_dirty_mnist_has_independent_noise_on_both_halves(monkeypatch):
    stand_ins = {"images": np.zeros((4, 1, 28, 28), np.float32), "labels": np.ones((4, 10), np.int64)}
    digits, labels = (part[:20] for part in pfp.datasets.load("mnist"))
    monkeypatch.setattr(ambiguous, "fetch", lambda *_: list(stand_ins))
    monkeypatch.setattr(ambiguous, "read_torch_archive", stand_ins.get)
    monkeypatch.setattr(ambiguous, "load_images", lambda *_: (digits.copy(), labels))
    x, y = pfp.datasets.load("dirty-mnist", "test")
    noises = np.stack([(x[:20] - digits).ravel(), x[20:].ravel()]) / 0.3081
    assert noises.std(axis=1) == pytest.approx([0.05, 0.05], rel=4 / np.sqrt(2 * digits.size))
    assert abs(np.corrcoef(noises)[0, 1]) < 4 / np.sqrt(digits.size)
    assert x.dtype == np.float32 and y.tolist() == [*labels, *[1] * 20]
    np.testing.assert_array_equal(x[20:], pfp.datasets.load("ambiguous-mnist", "test")[0])
