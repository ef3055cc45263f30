import itertools

import numpy as np
import pandas as pd
import pytest
import torch

import pfplab as pfp
from pfplab import layers
from pfplab.training import train
from pfplab.training.run import Run
from pfplab.training.settings import METHODS, RunSettings
from tests.support import small_cnn
from tests.training.devices import DEVICES, only_on
from tests.training.test_run import NET, SETTINGS, X, Y, interrupt


@pytest.mark.parametrize(
    ("device", "message"),
    [
        ("gpu", "such as 'cpu', 'cuda'"),
        (None, "but is None"),
        ("meta", "cannot train on the device 'meta'"),
        (f"cuda:{torch.cuda.device_count()}", "cannot train on the device 'cuda:"),
    ],
)
def test_a_bad_device_is_refused_before_anything_is_written(tmp_path, device, message):
    with pytest.raises(pfp.PfpError, match=message) as error:
        train(NET, X, Y, device=device, checkpoint=tmp_path / "run")
    assert "\n" not in str(error.value)
    assert not any(tmp_path.iterdir())


@pytest.mark.parametrize("method", METHODS)
@pytest.mark.parametrize("ending", [layers.Softmax(), layers.GaussianHead(-1.0)], ids=["classes", "regression"])
def test_a_step_leaves_no_tensor_on_the_cpu(method, ending):
    net = pfp.Network([layers.Dropout(0.1), *small_cnn(), ending], small_cnn().input_shape)
    run = Run(net, RunSettings(method, 1, 2, 0.1, 1, 0, "gaussian", 1, None, 0), torch.device("meta"))
    data = run.examples(np.ones((2, *net.input_shape)), [0, 1] if net.head.name == "classes" else np.ones((2, 3)))
    with only_on("meta"):
        nll, _ = run._loss(run.head, run._ops, run._input(data, np.arange(2), 0), data.y)
        (nll + run.posterior.kl(1.0)).backward()
    assert all(parameter.grad.is_meta for parameter in run.posterior.parameters())


@pytest.mark.skipif("cuda" not in DEVICES, reason="needs a CUDA GPU, as do the cases that test_module.py leaves out")
def test_a_run_on_any_devices_is_the_run_on_the_cpu(tmp_path):
    for method, first, second in itertools.product(METHODS, DEVICES, DEVICES):
        settings, path = {"method": method, "validation": (X, Y)}, tmp_path / f"{method}-{first}-{second}"
        interrupt(path, 4, device=first, **settings)
        resumed = train(NET, X, Y, checkpoint=path, device=second, **SETTINGS, **settings)
        whole = train(NET, X, Y, **SETTINGS, **settings)
        pd.testing.assert_frame_equal(resumed.history, whole.history, rtol=1e-4, obj=path.name)
        np.testing.assert_allclose(resumed.network[0].weight.mean, whole.network[0].weight.mean, atol=1e-4)
