"""The vLLM engine, whose calls share one running batch. It never sleeps, since deep sleep drops the base weights."""

import itertools
import os
import threading
import uuid
from collections.abc import Generator, Iterator, Sequence
from concurrent.futures import Future
from contextlib import closing
from functools import partial
from typing import Any

import numpy as np

from actors.compute import Plan
from actors.placement import gpu_memory
from actors.vllm_batch import Request, RunningBatch
from actors.vllm_options import vllm_options
from earwitness.data.audio import Clip
from earwitness.data.prefetch import prefetch
from earwitness.errors import UserError, require
from earwitness.failures import EngineFault, one_line
from earwitness.models.engine import AdapterVersion, Completion, Engine, NextToken, Sampling
from earwitness.models.family import Family
from earwitness.models.memory import Workload
from earwitness.models.prompt import Prompt

# Otherwise the engine's core is a process of its own, which outlives a killed actor and keeps the GPU.
os.environ["VLLM_ENABLE_V1_MULTIPROCESSING"] = "0"
os.environ.setdefault("VLLM_LOGGING_LEVEL", "WARNING")

try:
    from vllm import LLM, SamplingParams
    from vllm.sampling_params import RequestOutputKind

    from actors.vllm_adapters import LoadedVersions
except ModuleNotFoundError as error:
    raise UserError(
        f"The engines cannot import vLLM ({error}). Install it with `uv sync --extra vllm`, "
        "or set --compute.engine transformers."
    ) from error

WAVE = 32
"""Prompts that join the running batch between two of the engine's steps."""


class VllmEngine(Engine):
    """Any number of threads may call it at once."""

    def __init__(self, family: Family, plan: Plan, workload: Workload) -> None:
        self.family = family
        self._stop_ids = family.stop_ids  # This loads the tokenizer, before several threads can ask for it.
        options = vllm_options(family, plan, workload)
        if plan.device == "cuda":
            options["gpu_memory_utilization"] = plan.memory.vllm_bytes / gpu_memory()
        folder = family.model.source.folder(weights=True)
        try:
            self.batch = RunningBatch(partial(LLM, model=str(folder), **options))
        except Exception as error:  # Compilers, drivers and kernels each have errors of their own.
            raise EngineFault(f"vLLM failed to start ({one_line(error)}).") from error
        self.llm = self.batch.llm
        self.versions = LoadedVersions(self.batch, family.vllm_decoder_path, workload.versions)
        self._feeding = threading.Lock()

    def sample(
        self, prompts: Sequence[Prompt], sampling: Sampling, version: AdapterVersion | None = None
    ) -> list[list[Completion]]:
        copies = sampling.completions if sampling.temperature == 0 else 1  # vLLM refuses n > 1 when greedy.
        parameters = [
            SamplingParams(
                n=sampling.completions // copies,
                max_tokens=sampling.max_tokens,
                temperature=sampling.temperature,
                top_k=sampling.top_k,
                top_p=sampling.top_p,
                seed=prompt.seed,
                stop_token_ids=list(self._stop_ids),
                logprobs=0,
                detokenize=False,
            )
            for prompt in prompts
        ]
        return [[_completion(output) for output in group] * copies for group in self._run(prompts, parameters, version)]

    def score(
        self, prompts: Sequence[Prompt], tokens: Sequence[int], version: AdapterVersion | None = None
    ) -> list[NextToken]:
        parameters = [
            SamplingParams(max_tokens=1, temperature=0, logprob_token_ids=list(tokens), detokenize=False)
            for _ in prompts
        ]
        return [
            NextToken(np.array([output.logprobs[0][token].logprob for token in tokens]), output.token_ids[0])
            for (output,) in self._run(prompts, parameters, version)
        ]

    def usage(self) -> tuple[float, float]:
        """The seconds with requests running since it was last asked, and all the seconds since then."""
        return self.batch.meter.take()

    def _run(
        self, prompts: Sequence[Prompt], parameters: Sequence[Any], version: AdapterVersion | None
    ) -> list[list[Any]]:
        names = [uuid.uuid4().hex for _ in prompts]
        with self.versions.using(version) as lora:
            try:
                results = [future.result() for future in self._feed(names, prompts, parameters, lora)]
            except BaseException:
                self.batch.abort(names)
                raise
        for prompt, result in zip(prompts, results, strict=True):
            require(
                tuple(result.prompt_token_ids) == prompt.ids,
                f"vLLM made {len(result.prompt_token_ids)} prompt tokens of "
                f"{' and '.join(clip.path or 'silence' for clip in prompt.clips) or 'a text'}, which differ from "
                f"the learner's {len(prompt.ids)}. Use the tested vLLM, or set --compute.engine transformers.",
            )
        return [result.outputs for result in results]

    def _feed(
        self, names: Sequence[str], prompts: Sequence[Prompt], parameters: Sequence[Any], lora: Any
    ) -> list[Future[Any]]:
        """Calls take turns at this, since they share one renderer and the earlier call should end first."""
        for own in parameters:
            own.output_kind = RequestOutputKind.FINAL_ONLY
        futures: list[Future[Any]] = []
        with self._feeding, closing(self._rendered(prompts)) as rendered:
            requests = map(Request, names, rendered, parameters, itertools.repeat(lora))
            while wave := list(itertools.islice(requests, WAVE)):
                futures += self.batch.add(wave)
        return futures

    def _rendered(self, prompts: Sequence[Prompt]) -> Generator[Any, None, None]:
        """Threads read the clips, and one more makes their features, while the device works."""

        def render(loaded: tuple[Prompt, list[np.ndarray]]) -> Any:
            return self.llm.renderer.render_cmpl([self.family.vllm_request(*loaded)])[0]

        yield from prefetch(render, _with_waveforms(prompts), 2 * WAVE, threads=1)


def _with_waveforms(prompts: Sequence[Prompt]) -> Iterator[tuple[Prompt, list[np.ndarray]]]:
    """Each clip is read once, and held until its last prompt."""
    last = {clip: index for index, prompt in enumerate(prompts) for clip in prompt.clips}  # In the order of first use.
    read, held = prefetch(Clip.load, last, 2 * WAVE), dict[Clip, np.ndarray]()
    for index, prompt in enumerate(prompts):
        held |= {clip: next(read) for clip in dict.fromkeys(prompt.clips) if clip not in held}
        yield prompt, [held[clip] for clip in prompt.clips]
        held = {clip: waveform for clip, waveform in held.items() if last[clip] > index}


def _completion(output: Any) -> Completion:
    logprobs = (step[token].logprob for token, step in zip(output.token_ids, output.logprobs, strict=True))
    return Completion(tuple(output.token_ids), tuple(logprobs))
