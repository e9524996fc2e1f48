"""Test data, and the plain twins that the fast paths must equal."""

import json
import os
import shutil
import zlib
from functools import partial
from pathlib import Path

import numpy as np
import pytest
import soundfile
import torch

from actors.compute import Devices
from earwitness.data.audio import Clip
from earwitness.models.adapters import Adapter
from earwitness.models.engine import AdapterVersion
from earwitness.models.prompt import Message
from earwitness.qa.questions import Question
from earwitness.rl.examples import Example, Target

ROOT = Path(__file__).parents[1]
TINY = ROOT / "tests/data/moss_tiny"
MODEL = str(TINY / "model")
SHARED = ROOT.parent / "shared/data"
EXPECTED = [json.loads(line) for line in (TINY / "expected.jsonl").read_text().splitlines()]
CLIPS = [Clip.probe(str(TINY / row["audio"])) for row in EXPECTED]
VLLM_PYTHON = os.environ.get("EARWITNESS_TEST_VLLM_PYTHON")
PATIENT = Devices("cpu", wait_seconds=30)
ON_CPU = ["--compute.device", "cpu", "--compute.wait_seconds", "30"]

needs_shared = pytest.mark.skipif(not SHARED.exists(), reason="needs the shared data")
needs_vllm = pytest.mark.skipif(not VLLM_PYTHON, reason="needs EARWITNESS_TEST_VLLM_PYTHON, which .ci/run sets")


def ask(choices=("dog", "rain", "clock", "fire"), gold=0, text="What is it?", clip=CLIPS[0], id="q", **more):
    return Question(id, clip, text, tuple(choices), frozenset({gold}), **more)


def write_jsonl(path, rows):
    Path(path).write_text("".join(json.dumps(row) + "\n" for row in rows))
    return str(path)


def read_jsonl(path):
    return [json.loads(line) for line in Path(path).read_text().split("\n")[:-1]]


def write_noise(path, seconds=0.5, rate=16000, seed=0):
    soundfile.write(path, np.random.default_rng(seed).uniform(-0.3, 0.3, round(seconds * rate)), rate)
    return str(path)


def write_tiny_questions(folder, count=6):
    rows = [
        {
            "id": f"q{n}",
            "audio_path": write_noise(folder / f"{n}.wav", 0.4 + 0.3 * n, seed=n),
            "question": "How many people speak?",
            "choices": ["One", "Two", "Three", "Four"][: 2 + n % 3],
            "answer": ["One", "Two"][n % 2],
            "gemini_cot": f"I hear {n % 2 + 1}.",
        }
        for n in range(count)
    ]
    return write_jsonl(folder / "questions.jsonl", rows)


def copy_model(folder):
    return Path(shutil.copytree(MODEL, folder / "model"))


def published_like(folder):
    """The tiny model with a tokenizer that, like the published one, does not know the audio tokens."""
    model = copy_model(folder)
    (model / "special_tokens_map.json").unlink()
    for name in ("tokenizer.json", "tokenizer_config.json"):
        text = (model / name).read_text()
        for number, token in enumerate(("<|AUDIO|>", "<|audio_bos|>", "<|audio_eos|>")):
            text = text.replace(token, f"<|unused{number}|>")
        (model / name).write_text(text)
    return str(model)


def noise(attempt):
    """A reward that varies even for a model with random weights."""
    return zlib.crc32(repr(attempt.completion.ids).encode()) % 3


def scaled(adapter, factor):
    return Adapter(adapter.alpha, {name: weight * factor for name, weight in adapter.weights.items()})


def local_version(name, adapter):
    return AdapterVersion(name, partial(scaled, adapter, 1))


def chats():
    """With no, one and three clips. Every clip lasts over 4 s, so that vLLM pads none."""
    first, second = CLIPS[1].cropped(4.3), CLIPS[2].cropped(5.1)
    system, reply = Message("system", ("Be brief.",)), Message("assistant", ("A voice.",))
    return [
        (system, Message("user", ("Hello?",)), reply, Message("user", ("\nWhy?",))),
        (system, Message("user", (first, "What is it?")), reply, Message("user", ("Whose?",))),
        (system, Message("user", (first, second, "Alike?")), reply, Message("user", ("And this: ", first))),
        (Message("user", (second, "or", first, "\nWhich?")),),
    ]


def random_examples(family, groups, seed=0, prompts=None):
    """Groups in which completions repeat, share a beginning, and have no advantage."""
    rng = np.random.default_rng(seed)
    examples = []
    for group in range(groups):
        clip = CLIPS[group % 2].cropped(1 + group % 4)
        prompt = prompts[group] if prompts else family.prompt(f"Question {group}?", clip)
        first, second = (tuple(rng.integers(0, 512, length).tolist()) for length in (6, 3))
        completions = [first, first, (*first[:2], 7), second, (32,), (family.audio_id, 9)]
        advantages = [*rng.normal(size=5).tolist(), 0.0]
        targets = [
            Target(ids, advantage, tuple(rng.uniform(-9, -5, len(ids)).tolist()))
            for ids, advantage in zip(completions, advantages, strict=True)
        ]
        examples.append(Example(prompt, tuple(targets)))
    return examples


def plain_logprobs(network, prompt, ids=()):
    """[len(ids) + 1, vocabulary] from one sequence on its own, with ordinary causal attention."""

    def causal(layer, query, key, value, scale):
        attention = torch.nn.functional.scaled_dot_product_attention
        return attention(query, key, value, is_causal=True, scale=scale, enable_gqa=True)

    hidden = network(network.batch([prompt.followed_by(ids)]), causal)
    return network.head(hidden).log_softmax(dim=-1)[len(prompt.ids) - 1 :]


def plain_loss(network, examples, objective, reference=None):
    """The objective as docs/gdpo.md states it, one completion at a time."""
    total = 0
    for example in examples:
        for target in example.targets:
            chosen = range(len(target.ids)), target.ids
            if objective.kl_weight:
                with reference():
                    anchor = plain_logprobs(network, example.prompt, target.ids)[chosen]
            logprobs = plain_logprobs(network, example.prompt, target.ids)[chosen]
            ratio = (logprobs.detach() - torch.tensor(target.sampler_logprobs)).exp()
            losses = -target.advantage * (ratio.clamp(max=2) if objective.stale else 1) * logprobs
            if objective.kl_weight:
                losses = losses + objective.kl_weight * ((anchor - logprobs).exp() - (anchor - logprobs) - 1)
            total = total + losses.mean() / objective.completions
    return total


def gradient(loss, lora):
    return torch.cat([part.flatten() for part in torch.autograd.grad(loss, list(lora.parameters.values()))])


def assert_close(actual, wanted, tolerance=1e-4):
    """Equal to a share of the largest entry."""
    actual, wanted = np.asarray(actual), np.asarray(wanted)
    assert np.abs(wanted).max() > 0
    np.testing.assert_allclose(actual, wanted, rtol=0, atol=tolerance * np.abs(wanted).max())
