import numpy as np
import pyro.distributions
import pytest
import torch

import pfplab as pfp
from pfplab.importers.paper import PAPER_MODELS

SITES = {
    "paper-lenet5": ["conv1", "conv2", "fc1", "fc2", "fc3"],
    "paper-mlp": ["input_layer", "hidden_layers.0", "out_layer"],
}


@pytest.mark.parametrize("name", SITES)
def test_parameters_are_what_pyro_reads(name, shared_data, monkeypatch):
    monkeypatch.setenv("PFPLAB_DATA", str(shared_data))
    constraints = pyro.distributions.constraints
    with torch.serialization.safe_globals([type(constraints.real), type(constraints.softplus_positive)]):
        state = torch.load(shared_data / "checkpoints" / PAPER_MODELS[name].name, "cpu", weights_only=True)
    net = pfp.load(name)
    assert (net[0].mean, net[0].std) == (0.1307, 0.3081)
    with pyro.get_param_store().scope(state):
        for site, layer in zip(SITES[name], [layer for layer in net.layers if layer.parameters()], strict=True):
            for role in ("weight", "bias"):
                mean, std = (pyro.param(f"ScaledAutoNormal.{kind}.{site}.{role}") for kind in ("locs", "scales"))
                np.testing.assert_array_equal(getattr(layer, role).mean, mean.detach())
                np.testing.assert_allclose(getattr(layer, role).std, std.detach(), rtol=1e-6)
