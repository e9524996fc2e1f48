"""The stages of `generate`: one reply in this process, or a file's replies on a cluster."""

from collections.abc import Iterator
from functools import partial

from earwitness.assistant import Assistant
from earwitness.models.engine import Sampling
from earwitness.models.family import open_model
from earwitness.rl.generation import generate
from earwitness.rl.prompts import ChatSettings, chat_prompt
from earwitness.rl.samples import load_samples, samples_digest
from earwitness.runs.folder import Record, Run
from earwitness.schedule import derive_seed
from trainers.settings import InferenceSettings

REPLIES = "replies.jsonl"


class Replying:
    def __init__(self, settings: InferenceSettings, chat: ChatSettings, sampling: Sampling) -> None:
        self.settings, self.chat, self.sampling = settings, chat, sampling
        self.family = open_model(settings.model, chat.time_markers)
        self.adapter = self.family.load_adapter(settings.adapter)

    def to_prompt(self, text: str, audio: list[str]) -> str:
        compute, sampling = self.settings.compute, self.sampling
        return Assistant(self.family, self.adapter, self.chat, compute.device, compute.dtype).ask(
            text,
            audio,
            max_tokens=sampling.max_tokens,
            temperature=sampling.temperature,
            top_k=sampling.top_k,
            top_p=sampling.top_p,
            seed=self.settings.seed,
        )

    def to_file(self, location: str) -> Record:
        from trainers.inputs import model_digests
        from trainers.workers import inference_engines
        from trainers.workload import workload_of

        family, settings = self.family, self.settings
        samples, prompt = (
            load_samples(location, family, self.chat, settings.audio_root),
            partial(chat_prompt, family, settings=self.chat),
        )

        def produce(done: int) -> Iterator[list[Record]]:
            workload = workload_of(family, samples, prompt, settings.max_tokens, self.chat.max_tokens, self.adapter)
            prompts = (prompt(samples[n], seed=derive_seed(settings.seed, n)) for n in range(done, len(samples)))
            with inference_engines(family, self.adapter, samples, workload, settings) as (engines, version):
                for rollouts in generate(family, engines, samples[done:], prompts, self.sampling, version, "Replying"):
                    yield [{"id": own.sample.id, "reply": own.text, "truncated": own.truncated} for own in rollouts]

        digests = model_digests(family, self.adapter) | {"data": samples_digest(samples)}
        with Run.open("generate", settings, digests, [REPLIES]) as run:
            if run.summary:
                return run.summary
            replies = run.stage(REPLIES, produce)
            truncated = sum(reply["truncated"] for reply in replies)
            return run.finish({"replies": run.path(REPLIES), "rows": len(replies), "truncated": truncated})
