"""The memory plan: how engines and learners divide a device, worked out before any weights load.

Amounts are in bytes. A device is a GPU, or the main memory of a node.
"""

from dataclasses import dataclass, replace

from earwitness.errors import UserError, require
from earwitness.models.sizes import Sizes, attention_tile

ADAPTER_COPIES = 9
"""A learner's: weights, ZeRO's own, Adam's two moments, three of the gradient, the starting model's and an export."""
PREFILL_TOKENS, MOST_CACHED_TOKENS = 4096, 65_536
"""What the transformers engine reads at once, and the most keys and values that it holds."""
FEWEST_LOGIT_ROWS = 128
VLLM_OVERHEAD = 2.5e9
"""Its encoder pass, prefill, sampler and CUDA graphs."""
VLLM_ALONE = 0.85


@dataclass(frozen=True)
class Hardware:
    memory: float
    """Of the smallest device."""
    cuda: bool

    @property
    def usable(self) -> float:
        """The rest is lost to fragmentation, or on a CPU to Ray and the system."""
        return self.memory * (0.96 if self.cuda else 0.9)

    @property
    def runtime(self) -> float:
        """What a process takes before it loads a model: CUDA's context, or on a CPU the libraries."""
        return 0.7e9 if self.cuda else 1.1e9

    @property
    def largest_micro_batch(self) -> int:
        """Beyond this, products run no faster."""
        return 16_384 if self.cuda else 4096

    def logit_rows(self, sizes: Sizes) -> int:
        """A GPU reads the head once for each chunk, and a CPU gains more from a chunk that stays in its cache."""
        return 2048 if self.cuda else max(1, (1 << 23) // sizes.vocabulary)


@dataclass(frozen=True)
class Workload:
    """The most that a job asks of its model."""

    prompt_tokens: int
    completion_tokens: int
    completions: int = 1
    groups: int = 1
    """In a step, or in a batch of questions to answer."""
    lora_rank: int | None = None
    """None if no adapter will come."""
    adapter_bytes: int = 0
    context_tokens: int = 0
    """The length that engines must accept, if that is more."""
    clips: int = 1
    """In one prompt."""
    versions: int = 1
    """Adapter versions that an engine serves at once."""

    @property
    def sequence_tokens(self) -> int:
        return self.prompt_tokens + self.completion_tokens

    @property
    def group_tokens(self) -> int:
        return self.prompt_tokens + self.completions * self.completion_tokens

    @property
    def engine_tokens(self) -> int:
        return max(self.context_tokens, self.sequence_tokens)


@dataclass(frozen=True)
class Limits:
    """What bounds a learner's memory within a step."""

    micro_batch_tokens: int = 4096
    activation_bytes: float = float("inf")
    """Layers are recomputed until a micro-batch's activations fit in this."""
    logit_rows: int = 256

    def halved(self) -> "Limits":
        """The room halves too, or a smaller micro-batch would fill it again by recomputing less."""
        return Limits(max(1, self.micro_batch_tokens // 2), self.activation_bytes / 2, max(1, self.logit_rows // 2))


@dataclass(frozen=True)
class MemoryPlan:
    limits: Limits = Limits()
    recomputed_layers: int = 0
    """In the largest micro-batch."""
    cached_tokens: int = MOST_CACHED_TOKENS
    engine_peak: float = 0
    """It is 0 for an engine that shares a learner's weights."""
    learner_peak: float = 0
    vllm_bytes: float = 0
    """What vLLM is told to take. CUDA's context comes on top."""


@dataclass(frozen=True)
class Planner:
    sizes: Sizes
    workload: Workload
    hardware: Hardware
    vllm: bool = False
    compiled: bool = False
    tensor_parallel: int = 1
    micro_batch_tokens: int | None = None
    """This and the next two are the user's own choices, where there are any."""
    recompute: bool | None = None
    engine_share: float | None = None

    def apart(self, engines: int, learners: int) -> MemoryPlan:
        """For a device on which that many of each hold weights of their own."""
        need = engines * self._least_engine + learners * (self._learner_base + self._least_update)
        spare = self._spare(need, f"{engines} engine(s)" * bool(engines), f"{learners} learner(s)" * bool(learners))
        plan = self._engine(spare / (2 if learners else 1) / engines, alone=not learners) if engines else MemoryPlan()
        if not learners:
            return plan
        room = (self.hardware.usable - engines * plan.engine_peak) / learners - self._learner_base
        return self._with_learner(plan, room)

    def shared(self, learners: int) -> MemoryPlan:
        """For learners that also sample. The two take turns, so each may use all that the weights leave."""
        base = self._learner_base + self.workload.adapter_bytes
        least_sampling = self._sampling(self.workload.group_tokens)
        self._spare(learners * (base + max(self._least_update, least_sampling)), "one copy of the model for both")
        room = self.hardware.usable / learners - base
        tokens = min(MOST_CACHED_TOKENS, int((room - self._sampling(0)) / self.sizes.cache(1)))
        plan = self._with_learner(MemoryPlan(cached_tokens=tokens), room)
        update = plan.learner_peak - self._learner_base
        return replace(plan, learner_peak=base + max(update, self._sampling(min(tokens, self._step_tokens))))

    def _spare(self, need: float, *roles: str) -> float:
        if need > self.hardware.usable:
            device = "a GPU" if self.hardware.cuda else "a node's memory"
            raise UserError(
                f"Not enough memory for {' and '.join(filter(None, roles))}: the need is {need / 1e9:.1f} GB of "
                f"{device}, with weights of {self.sizes.weights / 1e9:.1f} GB and sequences of up to "
                f"{self.workload.sequence_tokens:,} tokens, and the supply is {self.hardware.usable / 1e9:.1f} GB. "
                "Use larger devices or a smaller model, shorten the clips or the completions, or change --compute."
            )
        return self.hardware.usable - need

    def _engine(self, spare: float, alone: bool) -> MemoryPlan:
        if not (self.vllm and self.hardware.cuda):
            tokens = min(MOST_CACHED_TOKENS, self.workload.group_tokens + int(spare / self.sizes.cache(1)))
            held = self._engine_base + self._sampling(min(tokens, self._step_tokens))
            return MemoryPlan(cached_tokens=tokens, engine_peak=held)
        wanted = self._least_engine + min(spare, self.sizes.cache(self._step_tokens) / self.tensor_parallel)
        if self.engine_share:
            peak = self._least_engine
        elif alone:
            peak = max(wanted, min(self.hardware.usable, VLLM_ALONE * self.hardware.memory + self.hardware.runtime))
        else:
            peak = wanted
        tokens = int((peak - self._engine_base - VLLM_OVERHEAD) * self.tensor_parallel / self.sizes.cache(1))
        return MemoryPlan(cached_tokens=tokens, engine_peak=peak, vllm_bytes=peak - self.hardware.runtime)

    def _with_learner(self, plan: MemoryPlan, room: float) -> MemoryPlan:
        sizes, work, copies = self.sizes, self.workload, self._key_copies
        fewest = min(FEWEST_LOGIT_ROWS, self.hardware.logit_rows(sizes))
        rows = min(self.hardware.logit_rows(sizes), fewest + int((room - self._least_update) / 5 / sizes.logits(1)))
        room -= sizes.logits(rows)
        # On a CPU, other programs need memory too, and running out ends the process with no second try.
        kept = room if self.hardware.cuda else min(room, self.hardware.memory / 4)
        tokens = self.micro_batch_tokens or self._micro_batch(kept if self.hardware.cuda else room, room)
        limits = Limits(tokens, kept if self.recompute is None else 0.0 if self.recompute else float("inf"), rows)
        whole_groups = tokens // work.group_tokens * work.group_tokens
        largest = max(work.sequence_tokens, min(whole_groups or tokens, self._step_tokens))
        recomputed = sizes.layers_to_recompute(largest, copies, limits.activation_bytes)
        scored = min(rows, work.groups * work.completions * work.completion_tokens)
        peak = self._learner_base + sizes.activations(largest, copies, recomputed) + sizes.logits(scored)
        return replace(plan, limits=limits, recomputed_layers=recomputed, learner_peak=peak)

    def _micro_batch(self, kept: float, room: float) -> int:
        """What fits with no recomputing, unless that is so little that repeating prompts would cost more."""
        work, all_layers = self.workload, self.sizes.layers
        whole, recomputing = (self.sizes.activations(1, self._key_copies, count) for count in (0, all_layers))
        worthwhile = min(work.group_tokens, 2 * work.sequence_tokens) if self.hardware.cuda else room / recomputing
        tokens = max(kept / whole, min(worthwhile, room / (whole if self.recompute is False else recomputing)))
        return max(1, min(self.hardware.largest_micro_batch, int(tokens)))

    @property
    def _step_tokens(self) -> int:
        return self.workload.groups * self.workload.group_tokens

    @property
    def _key_copies(self) -> float | None:
        if self.compiled:
            return None
        repeats = self.sizes.queries / self.sizes.keys if self.hardware.cuda else 1
        seen = self.workload.prompt_tokens + self.workload.completion_tokens / 2
        return repeats * (1 + 0.75 * seen / attention_tile(self.hardware.cuda))

    @property
    def _learner_base(self) -> float:
        return self.hardware.runtime + self.sizes.weights + ADAPTER_COPIES * self.workload.adapter_bytes

    @property
    def _least_update(self) -> float:
        tokens = max(self.workload.sequence_tokens, min(self.micro_batch_tokens or 0, self._step_tokens))
        recomputed = 0 if self.recompute is False else self.sizes.layers
        return self.sizes.activations(tokens, self._key_copies, recomputed) + self.sizes.logits(FEWEST_LOGIT_ROWS)

    @property
    def _engine_base(self) -> float:
        adapters = self.workload.adapter_bytes * (self.workload.versions if self.vllm else 1)
        return self.hardware.runtime + self.sizes.weights / self.tensor_parallel + adapters

    @property
    def _least_engine(self) -> float:
        if not (self.vllm and self.hardware.cuda):
            return self._engine_base + self._sampling(self.workload.group_tokens)
        least = self._engine_base + VLLM_OVERHEAD + self.sizes.cache(self.workload.engine_tokens) / self.tensor_parallel
        given = self.engine_share * self.hardware.memory + self.hardware.runtime if self.engine_share else least
        require(
            given >= least,
            f"compute.engine_memory gives vLLM {given / 1e9:.1f} GB, less than the {least / 1e9:.1f} GB that it needs. "
            "Raise it, or leave it out.",
        )
        return given

    def _sampling(self, cached_tokens: int) -> float:
        """What the transformers engine takes beside its weights."""
        work = self.workload
        prefill = max(work.prompt_tokens, min(PREFILL_TOKENS, work.groups * work.prompt_tokens))
        return self.sizes.cache(cached_tokens) + self.sizes.layer(prefill, 1) + self.sizes.logits(FEWEST_LOGIT_ROWS)
