"""Which devices the engines and the learners get. This is arithmetic, and imports no Ray."""

import shutil
from dataclasses import dataclass, field
from typing import Literal

from earwitness.errors import require
from earwitness.settings import PATH

CPU_SHARE = 0.25
"""What an actor reserves. Whole CPUs would not fit two learners and an engine on a laptop."""


@dataclass(frozen=True)
class Devices:
    """Where actors run. These may change when a run resumes."""

    device: Literal["auto", "cpu", "cuda"] = "auto"
    """auto takes CUDA if the cluster has a GPU."""
    wait_seconds: float = 5.0
    """How long to wait for resources. Raise it for a cluster that scales up, and name the device."""
    stall_minutes: float = 60.0
    """An actor that takes longer than this over one call, such as loading a model, is given up for lost."""

    def __post_init__(self) -> None:
        require(self.stall_minutes > 0, "compute.stall_minutes must be above 0.")

    def device_given(self, gpus: float) -> str:
        return self.device if self.device != "auto" else "cuda" if gpus else "cpu"


@dataclass(frozen=True)
class Compute(Devices):
    """Devices and back ends. These may change when a run resumes."""

    dtype: Literal["auto", "float32", "bfloat16"] = "auto"
    """Of the frozen weights; auto takes bfloat16 on GPUs. LoRA and Adam are always float32."""
    engine: Literal["auto", "vllm", "transformers"] = "auto"
    """auto takes vLLM on GPUs."""
    tensor_parallel: int = 1
    """GPUs for each vLLM engine."""
    engine_memory: float | None = None
    """vLLM's share of a GPU's memory: by default 0.85, or 0.4 beside a learner."""
    compile: bool | None = None
    """Whether vLLM compiles the model: by default yes, except for MOSS-Audio."""
    engine_python: str | None = field(default=None, metadata=PATH)
    """The interpreter of another environment for the engines, with Earwitness and the same Ray in it."""
    gradient_checkpointing: bool | None = None
    """By default, for each micro-batch whose activations would take a quarter of the free memory."""
    micro_batch_tokens: int = 4096
    """A learner takes as many whole groups at once as fit in this."""
    max_gap: float | None = None
    """The most that engine and learner may differ in mean log-prob: by default 0.01, or 0.5 in bfloat16."""

    def __post_init__(self) -> None:
        super().__post_init__()
        require(self.tensor_parallel >= 1, "compute.tensor_parallel must be 1 or more.")
        python = self.engine_python  # Ray would try to start a missing one without end.
        require(python is None or shutil.which(python), f"compute.engine_python: there is no program {python}.")
        require(self.micro_batch_tokens >= 1, "compute.micro_batch_tokens must be 1 or more.")
        require(0 < (self.engine_memory or 1) <= 1, "compute.engine_memory must be above 0 and at most 1.")


@dataclass(frozen=True)
class Seat:
    """One actor's place."""

    bundle: int
    gpus: float
    threads: int


@dataclass(frozen=True)
class Plan:
    compute: Compute
    device: str
    bundles: list[dict[str, float]]
    engines: list[Seat]
    learners: list[Seat]

    @property
    def dtype(self) -> str:
        automatic = "bfloat16" if self.device == "cuda" else "float32"
        return automatic if self.compute.dtype == "auto" else self.compute.dtype

    @property
    def vllm(self) -> bool:
        return self.compute.engine == "vllm" or (self.compute.engine == "auto" and self.device == "cuda")

    @property
    def shared_gpus(self) -> bool:
        return self.engines[0].gpus == 0.5


def make_plan(compute: Compute, engines: int, learners: int, overlap: bool, cpus: float, gpus: float) -> Plan:
    """Each role gets GPUs of its own if there are enough. If not, engine n shares a GPU with learner n."""
    require(engines >= 1, "--engines must be 1 or more.")
    cuda = compute.device_given(gpus) == "cuda"
    width = compute.tensor_parallel
    require(width == 1 or (cuda and compute.engine != "transformers"), "tensor_parallel needs vLLM on GPUs.")
    # Without overlap the roles take turns, so each may use all the cores.
    engine_threads, learner_threads = (
        max(1, int(cpus // max(1, engines + learners if overlap else count))) for count in (engines, learners)
    )
    share = cuda and learners > 0 and width == 1 and 0 < gpus < engines + learners
    if share:
        bundles = [{"CPU": 2 * CPU_SHARE, "GPU": 1.0} for _ in range(max(engines, learners))]
    else:
        sizes = [width] * engines + [1] * learners
        bundles = [{"CPU": CPU_SHARE} | ({"GPU": float(size)} if cuda else {}) for size in sizes]
    return Plan(
        compute,
        "cuda" if cuda else "cpu",
        bundles,
        [Seat(n, 0.5 if share else cuda * width, engine_threads) for n in range(engines)],
        [Seat(n if share else engines + n, 0.5 if share else cuda * 1, learner_threads) for n in range(learners)],
    )
