"""Stage one: the audio side learns to point at the embeddings of a clip's answers."""

from collections.abc import Iterator, Sequence

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional

from earwitness.data.audio import Clip
from earwitness.models.families.moss_audio.network import MossNetwork
from earwitness.models.family import Family
from earwitness.qa.questions import Question

BATCH, FRAMES = 32, 200
MIXED_SHARE = 0.4
DECIBEL = 1 / 40
"""One decibel in the units of Whisper's log-mel."""


def name_id(family: Family, choice: str) -> int:
    """The pocket model knows a choice by its first token."""
    return family.encode(f" {choice}")[0]


def hearing_losses(
    network: MossNetwork,
    family: Family,
    questions: Sequence[Question],
    mels: dict[Clip, Tensor],
    rng: np.random.Generator,
) -> Iterator[tuple[Tensor, float]]:
    """Endless batches, each as its loss and its accuracy."""
    ids = {choice: name_id(family, choice) for choice in {c for q in questions for c in q.texts}}
    names = sorted(set(ids.values()))
    column = {choice: names.index(token) for choice, token in ids.items()}
    # An answer competes only with what is ever offered beside it: hearing "dog" says nothing against "seven".
    rivals = torch.zeros(len(names), len(names), dtype=torch.bool)
    answers = {clip: torch.zeros(len(names), dtype=torch.bool) for clip in mels}
    for question in questions:
        right = column[question.texts[min(question.gold)]]
        rivals[right, [column[choice] for choice in question.texts]] = True
        answers[question.clip][right] = True
    directions = functional.normalize(network.decoder.embed_tokens.weight[names].detach())
    while True:
        inputs, targets = [], []
        for first, second in rng.integers(len(questions), size=(BATCH, 2)):
            clips = [questions[first].clip, questions[second].clip][: 1 + (rng.random() < MIXED_SHARE)]
            inputs.append(_blend([_distort(mels[clip], rng) for clip in clips], rng))
            targets.append(torch.stack([answers[clip] for clip in clips]).any(dim=0))
        pooled = torch.stack([rows[:, 0].mean(dim=0) for rows in network.encode_mels(inputs)])
        present = torch.stack(targets)
        item, answer = present.nonzero(as_tuple=True)
        allowed = rivals[answer] & ~present[item] | functional.one_hot(answer, len(names)).bool()
        logits = (pooled @ directions.T)[item].masked_fill(~allowed, -torch.inf)
        # The second term keeps the rows near the embeddings' own size, and inside their span.
        loss = functional.cross_entropy(logits, answer) + 0.05 * pooled.square().mean()
        yield loss, (logits.argmax(dim=1) == answer).float().mean().item()


def _distort(mel: Tensor, rng: np.random.Generator) -> Tensor:
    """A stretch of the clip around a loud moment, at another speed, pitch, level and tone."""
    if mel.shape[1] > FRAMES:
        loudness = mel.amax(dim=0).numpy()
        centre = rng.choice(np.flatnonzero(loudness >= loudness.max() - 15 * DECIBEL))
        start = np.clip(centre - rng.integers(FRAMES // 8, FRAMES * 7 // 8), 0, mel.shape[1] - FRAMES)
        mel = mel[:, start : start + FRAMES]
    bins, frames = mel.shape
    times = np.arange(0, frames, rng.uniform(0.85, 1.15)).astype(int)[:FRAMES]
    bands = (np.arange(bins) * rng.uniform(0.94, 1.06) + 0.5).astype(int).clip(max=bins - 1)
    tone = np.interp(np.arange(bins), np.linspace(0, bins, 5), rng.normal(0, 4, 5)) + rng.uniform(-10, 10)
    return torch.from_numpy(mel.numpy()[bands][:, times] + (tone[:, None] * DECIBEL).astype(np.float32))


def _blend(mels: list[Tensor], rng: np.random.Generator) -> Tensor:
    """Play clips together, at about one level. In log power, a sum is close to the larger part."""
    mixed, *others = sorted(mels, key=lambda mel: -mel.shape[1])
    for other in others:
        start = rng.integers(mixed.shape[1] - other.shape[1] + 1)
        part = mixed[:, start : start + other.shape[1]]
        part.copy_(part.maximum(other + mixed.max() - other.max() + rng.uniform(-5, 15) * DECIBEL))
    return mixed
