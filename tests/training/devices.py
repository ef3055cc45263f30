"""The devices that tests run on, and a check for tensors on the wrong one."""

import torch
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils._pytree import tree_leaves

# Without a GPU, one skip in test_devices.py stands for all the cases that are left out.
DEVICES = ["cpu", "cuda"] if torch.cuda.is_available() else ["cpu"]


class only_on(TorchDispatchMode):
    """Fails where an operation on `device` reads another's array. The meta device itself lets some of those pass."""

    def __init__(self, device):
        super().__init__()
        self.device = device

    def __torch_dispatch__(self, operation, types, args=(), kwargs=None):
        devices = {each.device.type for each in tree_leaves((args, kwargs)) if torch.is_tensor(each) and each.ndim}
        assert self.device not in devices or len(devices) == 1, f"{operation} mixes {devices}"
        return operation(*args, **kwargs or {})
