"""One reply to each of many samples, streamed through engines."""

from collections import deque
from collections.abc import Iterable, Iterator, Sequence
from itertools import islice

from tqdm import tqdm

from earwitness.models.engine import PROMPTS_A_BATCH, AdapterVersion, Completion, Engine, Engines, Sampling
from earwitness.models.family import Family
from earwitness.models.prompt import Prompt
from earwitness.rl.rollouts import Rollout, read_group
from earwitness.rl.samples import Sample


def generate(
    family: Family,
    engines: Engines,
    samples: Sequence[Sample],
    prompts: Iterable[Prompt],
    sampling: Sampling,
    version: AdapterVersion | None,
    label: str,
) -> Iterator[list[Rollout]]:
    """Batches of rollouts, in order. `prompts` has one for each sample, and is read only as the engines need more."""
    size = max(1, min(PROMPTS_A_BATCH, -(-len(samples) // len(engines))))
    waiting, sent = zip(samples, prompts, strict=True), deque[list[tuple[Sample, Prompt]]]()

    def batches() -> Iterator[list[Prompt]]:
        while pairs := list(islice(waiting, size)):
            sent.append(pairs)
            yield [prompt for _, prompt in pairs]

    with tqdm(desc=label, total=len(samples), unit="row", leave=False, delay=2, position=0) as bar:
        for groups in engines.map(sample_batch, batches(), sampling, version):
            bar.update(len(groups))
            done = zip(sent.popleft(), groups, strict=True)
            yield [read_group(family, sample, prompt, group).rollouts[0] for (sample, prompt), group in done]


def sample_batch(
    engine: Engine, prompts: Sequence[Prompt], sampling: Sampling, version: AdapterVersion | None
) -> list[list[Completion]]:
    return engine.sample(prompts, sampling, version)
