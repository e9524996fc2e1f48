"""The learner's step on random weights of MOSS-Audio-8B's shape, fast path beside plain; then UVCOM and SFABD.

python benchmarks/gpu.py            # a GPU of 40 GB or more
python benchmarks/gpu.py --small    # anywhere, in seconds

It runs from a checkout with only torch, transformers and PEFT. UVCOM's training step also needs SciPy.
"""

import argparse
import importlib.util
import statistics
import sys
import tempfile
from collections.abc import Callable, Sequence
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional

sys.path.insert(1, str(Path(__file__).resolve().parents[1]))

from moment_step import castella, charades, steps, write_distilbert
from timing import ratio, rounds, spread

from earwitness.adapters import LoraSettings
from earwitness.audio import SAMPLE_RATE, Clip
from earwitness.engine import Prompt
from earwitness.models.families.moss_audio.network import MossNetwork
from earwitness.models.lora import Lora
from earwitness.qa.examples import Example, Objective, Target
from earwitness.qa.loss import micro_batches, policy_loss

AUDIO_ID, COMPLETIONS, PROMPT_TOKENS, CLIP_ROWS, MICRO_BATCH_TOKENS = 1, 8, 400, 125, 4096


def moss_config(small: bool) -> dict[str, Any]:
    def size(published: int, tiny: int) -> int:
        return tiny if small else published

    audio = {"num_mel_bins": 128, "downsample_hidden_size": size(480, 8), "activation_function": "gelu"}
    audio |= {"d_model": size(1280, 32), "output_dim": size(1280, 32), "encoder_ffn_dim": size(5120, 32)}
    audio |= {"encoder_layers": size(32, 2), "encoder_attention_heads": size(20, 2)}
    audio |= {"deepstack_encoder_layer_indexes": [0] if small else [8, 16, 24]}
    language = {"vocab_size": size(151_936, 512), "num_hidden_layers": size(36, 2), "head_dim": size(128, 16)}
    language |= {"hidden_size": size(4096, 64), "intermediate_size": size(12_288, 96)}
    language |= {"num_attention_heads": size(32, 4), "num_key_value_heads": size(8, 2)}
    return {"audio_config": audio, "language_config": language, "adapter_hidden_size": size(8192, 32)}


def make_groups(count: int, tokens: int) -> list[Example]:
    """Clips of 10 s. They are silent, so that no file is read, and differ in length, so that none is shared."""
    rng, groups = np.random.default_rng(0), []
    for number in range(count):
        ids = (*[AUDIO_ID] * CLIP_ROWS, *rng.integers(2, 512, PROMPT_TOKENS - CLIP_ROWS).tolist())
        targets = [Target(tuple(rng.integers(2, 512, tokens).tolist()), rng.normal()) for _ in range(COMPLETIONS)]
        groups.append(Example(Prompt(ids, Clip("", 10 * SAMPLE_RATE + number, silent=True)), tuple(targets)))
    return groups


def fast(network: MossNetwork, groups: Sequence[Example]) -> None:
    network.heard = {}
    for some in micro_batches(groups, MICRO_BATCH_TOKENS):
        policy_loss(network, some, Objective(len(groups) * COMPLETIONS))[0].backward()


def plain(network: MossNetwork, groups: Sequence[Example]) -> None:
    """Each completion is a sequence with its own audio encoding, in a batch of its group, under causal attention."""

    def causal(layer: int, query: Tensor, key: Tensor, value: Tensor, scale: float) -> Tensor:
        query, key, value = (x[0].unflatten(1, (COMPLETIONS, -1)).transpose(0, 1) for x in (query, key, value))
        output = functional.scaled_dot_product_attention(
            query, key, value, is_causal=True, scale=scale, enable_gqa=True
        )
        return output.transpose(0, 1).flatten(1, 2)[None]

    for group in groups:
        prompt, device = group.prompt, network.device
        ids = torch.tensor([(*prompt.ids, *target.ids) for target in group.targets], device=device)
        with torch.no_grad():
            audio = torch.cat(network.encode_mels([network.mel(prompt.clip.load()) for _ in ids]))
        read = ids[:, :-1].flatten()
        inputs = network.hear(network.decoder.embed_tokens(read), torch.nonzero(read == AUDIO_ID)[:, 0], audio)
        hidden = network.decode(torch.arange(ids.shape[1] - 1, device=device).repeat(COMPLETIONS), causal, **inputs)
        logits = network.head(hidden.unflatten(0, (COMPLETIONS, -1))[:, len(prompt.ids) - 1 :]).float()
        losses = functional.cross_entropy(logits.transpose(1, 2), ids[:, len(prompt.ids) :], reduction="none")
        advantages = torch.tensor([target.advantage for target in group.targets], device=device)
        (losses.mean(dim=1) @ advantages / (len(groups) * COMPLETIONS)).backward()


def useful_flops(network: MossNetwork, groups: Sequence[Example]) -> float:
    """Products with the frozen decoder and head, forward and back. Recomputing, attention and audio do not count."""
    weights = sum(p.numel() for p in network.decoder.layers.parameters() if not p.requires_grad)
    scored = sum(len(target.ids) for group in groups for target in group.targets)
    return 4 * (weights * sum(group.tokens for group in groups) + network.head.weight.numel() * scored)


def measure(work: Callable[[], object], device: torch.device) -> tuple[list[float], str]:
    """Seconds, and the peak memory of a GPU."""
    if device.type != "cuda":
        return rounds(work, 3), ""

    def finished() -> None:
        work()
        torch.cuda.synchronize()

    torch.cuda.reset_peak_memory_stats()
    return rounds(finished, 3), f", {torch.cuda.max_memory_allocated() / 1e9:.1f} GB"


def time_learner(device: torch.device, dtype: torch.dtype, options: argparse.Namespace) -> None:
    side = 256 if options.small else 8192
    matrix = torch.randn(side, side, device=device, dtype=dtype)
    rate = 20 * 2 * side**3 / min(measure(lambda: [(matrix @ matrix).shape for _ in range(20)], device)[0])
    print(f"Matrix rate: {rate / 1e12:.3g} TFLOP/s in {dtype}")
    with device:
        network = MossNetwork(moss_config(options.small), AUDIO_ID).requires_grad_(False).eval().to(dtype)
    network.window_samples = None  # Our clips are silent, and must cost what others do.
    parameters = list(Lora(network, LoraSettings()).parameters.values())
    for parameter in parameters:
        torch.nn.init.normal_(parameter, std=0.01)
    network.recompute_activations(options.checkpointing)
    adam = torch.optim.AdamW(parameters, lr=0, fused=True)

    def step(backward: Callable[..., None], groups: Sequence[Example]) -> None:
        adam.zero_grad()
        backward(network, groups)
        adam.step()

    for tokens in options.tokens:
        groups, seconds, gradients = make_groups(options.groups, tokens), {}, []
        for path in (fast, plain):
            seconds[path], memory = measure(partial(step, path, groups), device)
            gradients.append(torch.cat([parameter.grad.flatten() for parameter in parameters]))  # type: ignore[union-attr]
            read = len(groups) * COMPLETIONS * (PROMPT_TOKENS + tokens) / statistics.median(seconds[path])
            print(f"{tokens} tokens, {path.__name__}: {spread(seconds[path])}, {read:,.0f} sequence tokens/s{memory}")
        share = useful_flops(network, groups) / statistics.median(seconds[fast]) / rate
        difference = (gradients[0] - gradients[1]).norm() / gradients[1].norm()
        gain = ratio(seconds[plain], seconds[fast])
        print(f"  {gain}, at {share:.0%} of the matrix rate; gradients differ by {difference:.0e}")


def time_retrieval(device: torch.device, small: bool) -> None:
    with tempfile.TemporaryDirectory() as folder:
        cases = {
            "SFABD": charades(write_distilbert(folder, n_layers=1), 2) if small else charades(write_distilbert(folder))
        }
        if importlib.util.find_spec("scipy"):
            cases["UVCOM"] = castella(2) if small else castella()  # type: ignore[assignment]
        else:
            print("UVCOM is left out: its matching needs SciPy.")
        for model, (backbone, batch) in cases.items():
            for name, work in steps(backbone, batch, device.type).items():
                seconds, memory = measure(work, device)
                print(f"{model} {name}: {spread(seconds)}{memory}")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--small", action="store_true", help="tiny models and batches, to test this script")
    parser.add_argument("--tokens", type=int, nargs="+", default=[2, 64, 256], help="in each completion")
    parser.add_argument("--groups", type=int, default=8, help="questions in a step, of 8 completions each")
    parser.add_argument("--checkpointing", action=argparse.BooleanOptionalAction, default=True)
    options, cuda = parser.parse_args(), torch.cuda.is_available()
    if not (cuda or options.small):
        parser.error("There is no CUDA GPU. Add --small.")
    device = torch.device("cuda" if cuda else "cpu")
    print(torch.cuda.get_device_name() if cuda else "CPU", f"with torch {torch.__version__}")
    torch.manual_seed(0)
    time_learner(device, torch.bfloat16 if cuda else torch.float32, options)
    time_retrieval(device, options.small)


if __name__ == "__main__":
    main()
