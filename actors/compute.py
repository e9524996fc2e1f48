"""Which devices the engines and the learners get, and how much of them. This is arithmetic, and imports no Ray."""

import math
import shutil
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from typing import Literal

from earwitness.errors import UserError, require
from earwitness.models.memory import Hardware, MemoryPlan, Planner, Workload
from earwitness.models.sizes import Sizes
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
    share_weights: bool | None = None
    """Whether engines sample from the learners' own weights. By default, on a CPU or if two copies do not fit."""
    memory_gb: float | None = None
    """The gigabytes of each GPU, or on a CPU of each node, that the memory plan may use. By default, all."""
    engine_memory: float | None = None
    """vLLM's share of a GPU's memory. By default, the memory plan sets it."""
    compile: bool | None = None
    """Whether learners compile their layers, and vLLM uses CUDA graphs. By default, on GPUs."""
    engine_python: str | None = field(default=None, metadata=PATH)
    """The interpreter of another environment for the engines, with Earwitness and the same Ray in it."""
    gradient_checkpointing: bool | None = None
    """Whether a learner recomputes all layers or none. By default, as few as make a micro-batch fit."""
    micro_batch_tokens: int | None = None
    """The tokens that a learner takes at once. A larger group is split. By default, the memory plan sets it."""
    max_gap: float | None = None
    """The most that engine and learner may differ in mean log-prob: by default 0.01, or 0.5 in bfloat16."""

    def __post_init__(self) -> None:
        super().__post_init__()
        require(self.tensor_parallel >= 1, "compute.tensor_parallel must be 1 or more.")
        python = self.engine_python  # Ray would try to start a missing one without end.
        require(python is None or shutil.which(python), f"compute.engine_python: there is no program {python}.")
        for name in ("micro_batch_tokens", "memory_gb", "max_gap"):
            require(getattr(self, name) is None or getattr(self, name) > 0, f"compute.{name} must be above 0.")
        share = self.engine_memory
        require(share is None or 0 < share <= 1, "compute.engine_memory must be above 0 and at most 1.")
        require(
            not (self.share_weights and self.needs_own_weights),
            "compute.share_weights samples with the transformers engine, inside the learners. "
            "Leave out compute.engine vllm, engine_python, engine_memory and tensor_parallel.",
        )

    def unused(self) -> dict[str, str]:
        without = self.device == "cpu" or self.engine == "transformers"
        return {"compute.engine_memory": "without vLLM on GPUs"} if without else {}

    @property
    def needs_own_weights(self) -> bool:
        """Whether the settings ask for an engine that cannot live inside a learner."""
        return bool(self.engine == "vllm" or self.engine_python or self.engine_memory or self.tensor_parallel > 1)


@dataclass(frozen=True)
class Slot:
    """One actor's place."""

    bundle: int
    gpus: float
    threads: int


@dataclass(frozen=True)
class Plan:
    compute: Compute
    device: str
    bundles: list[dict[str, float]]
    engines: list[Slot]
    learners: list[Slot]
    shared_weights: bool = False
    """Whether engine n lives inside learner n."""
    memory: MemoryPlan = field(default_factory=MemoryPlan)

    @property
    def dtype(self) -> str:
        automatic = "bfloat16" if self.device == "cuda" else "float32"
        return automatic if self.compute.dtype == "auto" else self.compute.dtype

    @property
    def vllm(self) -> bool:
        wanted = self.compute.engine == "vllm" or (self.compute.engine == "auto" and self.device == "cuda")
        return wanted and not self.shared_weights

    @property
    def compiled(self) -> bool:
        return self.device == "cuda" if self.compute.compile is None else self.compute.compile

    @property
    def shared_gpus(self) -> bool:
        return any(slot.gpus == 0.5 for slot in self.engines)

    @property
    def may_share_weights(self) -> bool:
        if self.compute.needs_own_weights or self.compute.share_weights is False:
            return False
        return 0 < len(self.engines) <= len(self.learners) and (self.shared_gpus or self.device == "cpu")


def make_plan(compute: Compute, engines: int, learners: int, overlap: bool, cpus: float, gpus: float) -> Plan:
    """Each role gets GPUs of its own if there are enough. If not, engine n shares a GPU with learner n."""
    cuda = compute.device_given(gpus) == "cuda"
    width = compute.tensor_parallel
    require(width == 1 or (cuda and compute.engine != "transformers"), "tensor_parallel needs vLLM on GPUs.")
    require(
        not compute.share_weights or engines <= learners,
        f"compute.share_weights puts each engine inside a learner, and there are {learners}. Leave it out.",
    )
    # Without overlap the roles take turns, so each may use all the cores.
    at_once = overlap and not compute.share_weights
    engine_threads, learner_threads = (
        max(1, int(cpus // max(1, engines + learners if at_once else count))) for count in (engines, learners)
    )
    share = cuda and min(engines, learners) > 0 and width == 1
    share = share and bool(compute.share_weights or 0 < gpus < engines + learners)
    if share:
        bundles = [{"CPU": 2 * CPU_SHARE, "GPU": 1.0} for _ in range(max(engines, learners))]
    else:
        sizes = [width] * engines + [1] * learners
        bundles = [{"CPU": CPU_SHARE} | ({"GPU": float(size)} if cuda else {}) for size in sizes]
    plan = Plan(
        compute,
        "cuda" if cuda else "cpu",
        bundles,
        [Slot(n, 0.5 if share else cuda * width, engine_threads) for n in range(engines)],
        [Slot(n if share else engines + n, 0.5 if share else cuda * 1, learner_threads) for n in range(learners)],
    )
    # On a CPU, roles that take turns gain nothing from a second copy.
    return replace(plan, shared_weights=plan.may_share_weights and bool(compute.share_weights or not (cuda or overlap)))


def with_memory(plan: Plan, sizes: Sizes, workload: Workload, memory: float, nodes: Sequence[str]) -> Plan:
    """Fit the plan to devices of `memory` bytes, or refuse it. `nodes` names the node of each bundle."""
    compute, cuda = plan.compute, plan.device == "cuda"
    planner = Planner(
        replace(sizes, item=2 if plan.dtype == "bfloat16" else 4),
        workload,
        Hardware(min(memory, 1e9 * (compute.memory_gb or math.inf)), cuda),
        plan.vllm,
        plan.compiled,
        compute.tensor_parallel,
        compute.micro_batch_tokens,
        compute.gradient_checkpointing,
        compute.engine_memory,
    )
    devices: Sequence[object] = range(len(nodes)) if cuda else nodes
    engines, learners = (Counter(devices[slot.bundle] for slot in slots) for slots in (plan.engines, plan.learners))
    if not plan.shared_weights:
        try:
            # Where the devices differ in what they hold, each role gets the least that any leaves it.
            plans = {device: planner.apart(engines[device], learners[device]) for device in engines | learners}
        except UserError:
            if not plan.may_share_weights:
                raise
        else:
            sampling = min((plans[device] for device in engines), key=lambda p: p.engine_peak, default=MemoryPlan())
            learning = min((plans[d] for d in learners), key=lambda p: p.learner_peak, default=MemoryPlan())
            own = {name: getattr(sampling, name) for name in ("cached_tokens", "engine_peak", "vllm_bytes")}
            return replace(plan, memory=replace(learning, **own))
    return replace(plan, shared_weights=True, memory=planner.shared(max(learners.values())))
