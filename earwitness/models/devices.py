"""How much memory this process's device has."""

import math
from pathlib import Path

import psutil

from earwitness.errors import require


def gpu_memory() -> float:
    import torch

    require(torch.cuda.is_available(), "Torch cannot use a GPU here. Check its driver, or use the CPU.")
    return torch.cuda.get_device_properties(0).total_memory


def node_memory() -> float:
    """A container may have less than its machine."""
    limit = Path("/sys/fs/cgroup/memory.max")
    allowed = limit.read_text().strip() if limit.exists() else "max"
    return min(psutil.virtual_memory().total, math.inf if allowed == "max" else int(allowed))
