"""Counting, on a CPU, the operations that would make the host wait for a GPU."""

from contextlib import contextmanager

import torch
from torch.overrides import TorchFunctionMode

READS = {"item", "tolist", "cpu", "numpy", "__bool__", "__int__", "__float__", "__index__", "equal"}
SHAPED_BY_DATA = {"nonzero", "argwhere", "masked_select", "unique", "unique_consecutive", "bincount"}


def _masks(index):
    return any(isinstance(part, torch.Tensor) and part.dtype == torch.bool for part in index)


class _Counter(TorchFunctionMode):
    def __init__(self):
        super().__init__()
        self.syncs = []

    def __torch_function__(self, function, types, args=(), kwargs=None):
        name, kwargs = getattr(function, "__name__", ""), kwargs or {}
        if name in READS | SHAPED_BY_DATA or (name in ("tensor", "as_tensor") and kwargs.get("device")):
            self.syncs.append(name)
        elif name in ("__getitem__", "__setitem__") and _masks(args[1] if isinstance(args[1], tuple) else args[1:2]):
            self.syncs.append("mask")
        return function(*args, **kwargs)


@contextmanager
def count_syncs():
    """Their names. Every tensor counts as being on the device, so keep what is meant for the host in NumPy."""
    with _Counter() as counter:
        yield counter.syncs
