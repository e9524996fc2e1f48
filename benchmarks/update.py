"""The learner's update alone, on random weights of MOSS-Audio-8B's shape: accelerated, eager, and one by one.

python benchmarks/update.py            # a GPU of 40 GB or more
python benchmarks/update.py --small    # anywhere, in seconds

It runs from a checkout with only torch, transformers and PEFT.
"""

import argparse
import statistics
import sys
from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import partial
from pathlib import Path

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional

sys.path.insert(1, str(Path(__file__).resolve().parents[1]))

from shapes import moss_config
from timing import ratio, rounds, summarise

from earwitness.data.audio import SAMPLE_RATE, Clip
from earwitness.models.adapters import PROJECTIONS, LoraSettings
from earwitness.models.families.moss_audio import moss_sizes
from earwitness.models.families.moss_audio.network import MossNetwork
from earwitness.models.lora import Lora
from earwitness.models.memory import Hardware, Planner, Workload
from earwitness.models.prompt import Prompt
from earwitness.rl.examples import Example, Objective, Target
from earwitness.rl.gradient import Gradients

AUDIO_ID, COMPLETIONS, PROMPT_TOKENS, CLIP_ROWS = 1, 8, 400, 125


def make_groups(count: int, tokens: int) -> list[Example]:
    """Clips of 10 s. They are silent, so that no file is read, and differ in length, so that none is shared."""
    rng, groups = np.random.default_rng(0), []
    for number in range(count):
        ids = (*[AUDIO_ID] * CLIP_ROWS, *rng.integers(2, 512, PROMPT_TOKENS - CLIP_ROWS).tolist())
        targets = [Target(tuple(rng.integers(2, 512, tokens).tolist()), rng.normal()) for _ in range(COMPLETIONS)]
        groups.append(Example(Prompt(ids, (Clip("", 10 * SAMPLE_RATE + number, silent=True),)), tuple(targets)))
    return groups


def packed(gradients: Gradients, groups: Sequence[Example]) -> Tensor:
    gradients.network.encoder_cache = {}
    return gradients(groups, Objective(len(groups) * COMPLETIONS))[0]


def one_by_one(gradients: Gradients, groups: Sequence[Example]) -> Tensor:
    """Each completion is a sequence with its own audio encoding, batched by group, with all layers recomputed."""

    def causal(layer: int, query: Tensor, key: Tensor, value: Tensor, scale: float) -> Tensor:
        query, key, value = (x[0].unflatten(1, (COMPLETIONS, -1)).transpose(0, 1) for x in (query, key, value))
        output = functional.scaled_dot_product_attention(
            query, key, value, is_causal=True, scale=scale, enable_gqa=True
        )
        return output.transpose(0, 1).flatten(1, 2)[None]

    network, parameters = gradients.network, gradients.lora.parameters.values()
    network.zero_grad()
    for group in groups:
        prompt, device = group.prompt, network.device
        ids = torch.tensor([(*prompt.ids, *target.ids) for target in group.targets], device=device)
        with torch.no_grad():
            audio = torch.cat(list(network.encode_batch([prompt.clips[0].load() for _ in ids])))
        read = ids[:, :-1].flatten()
        inputs = network.hear(network.decoder.embed_tokens(read), torch.nonzero(read == AUDIO_ID)[:, 0], audio)
        positions = torch.arange(ids.shape[1] - 1, device=device).repeat(COMPLETIONS)
        hidden = network.decode(positions, causal, recomputed=gradients.layers.sizes.layers, **inputs)
        logits = network.head(hidden.unflatten(0, (COMPLETIONS, -1))[:, len(prompt.ids) - 1 :]).float()
        losses = functional.cross_entropy(logits.transpose(1, 2), ids[:, len(prompt.ids) :], reduction="none")
        advantages = torch.tensor([target.advantage for target in group.targets], device=device)
        (losses.mean(dim=1) @ advantages / (len(groups) * COMPLETIONS)).backward()
    return torch.cat([parameter.grad.flatten() for parameter in parameters if parameter.grad is not None])


def measure(work: Callable[[], object], device: torch.device) -> tuple[list[float], str]:
    """Seconds, and the peak memory of a GPU."""
    if device.type != "cuda":
        return rounds(work, 3), ""

    def finished() -> None:
        work()
        torch.cuda.synchronize()

    torch.cuda.reset_peak_memory_stats()
    return rounds(finished, 3), f", {torch.cuda.max_memory_allocated() / 1e9:.1f} GB"


def time_update(device: torch.device, dtype: torch.dtype, options: argparse.Namespace) -> None:
    config, cuda = moss_config(options.small), device.type == "cuda"
    torch.set_default_dtype(dtype)
    with device:
        network = MossNetwork(config, AUDIO_ID).requires_grad_(False).eval()
    torch.set_default_dtype(torch.float32)
    network.window_samples, network.encoder_cache = None, {}  # Our clips are silent, and must cost what others do.
    lora, sizes = Lora(network, LoraSettings()), replace(moss_sizes(config), item=dtype.itemsize)
    for parameter in lora.parameters.values():
        torch.nn.init.normal_(parameter, std=0.003)
    hardware = Hardware(torch.cuda.mem_get_info()[1] if cuda else 8e9, cuda)
    for tokens in options.tokens:
        work = Workload(PROMPT_TOKENS, tokens, COMPLETIONS, options.groups, 16, sizes.adapter(16, PROJECTIONS))
        limits = Planner(sizes, work, hardware, compiled=True).apart(engines=0, learners=1).limits
        gradients, groups = Gradients(network, lora, sizes, limits), make_groups(options.groups, tokens)
        wanted, (slowest, memory) = (
            one_by_one(gradients, groups),
            measure(partial(one_by_one, gradients, groups), device),
        )
        print(f"{tokens} tokens, one by one: {summarise(slowest)}{memory}")
        for name in ("eager", "accelerated"):
            if name == "accelerated":
                print(*gradients.accelerate(groups[:1], backend="inductor" if cuda else "aot_eager"), sep="\n", end="")
            seconds, memory = measure(partial(packed, gradients, groups), device)
            difference = (packed(gradients, groups) - wanted).norm() / wanted.norm()
            rate = sum(group.tokens for group in groups) / statistics.median(seconds)
            print(
                f"  {name}: {summarise(seconds)}, {ratio(slowest, seconds)}, {rate:,.0f} tokens/s{memory}",
                end="; ",
            )
            print(f"gradients differ by {difference:.0e}")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--small", action="store_true", help="a tiny model, to test this script")
    parser.add_argument("--tokens", type=int, nargs="+", default=[2, 64, 256], help="in each completion")
    parser.add_argument("--groups", type=int, default=8, help="questions in a step, of 8 completions each")
    options, cuda = parser.parse_args(), torch.cuda.is_available()
    if not (cuda or options.small):
        parser.error("There is no CUDA GPU. Add --small.")
    print(torch.cuda.get_device_name() if cuda else "CPU", f"with torch {torch.__version__}")
    torch.manual_seed(0)
    time_update(torch.device("cuda" if cuda else "cpu"), torch.bfloat16 if cuda else torch.float32, options)


if __name__ == "__main__":
    main()
