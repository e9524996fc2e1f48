"""Copying to a device without waiting for it."""

import numpy as np
import torch
from torch import Tensor


def to_device(values: np.ndarray | Tensor, device: torch.device | str) -> Tensor:
    """A copy from ordinary memory waits for all that a GPU has queued. One from pinned memory joins the queue."""
    tensor = torch.as_tensor(values)
    if tensor.is_cpu and torch.device(device).type == "cuda":
        tensor = tensor.pin_memory()
    return tensor.to(device, non_blocking=tensor.is_cpu)
