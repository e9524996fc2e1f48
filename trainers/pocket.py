"""Training the pocket model from nothing. It takes minutes in one process, so it needs no cluster."""

import logging
import os
import tempfile
from collections import deque
from collections.abc import Iterator, Sequence
from contextlib import closing
from pathlib import Path
from statistics import fmean

import numpy as np
import safetensors.torch
import torch
from torch import Tensor, nn
from tqdm import tqdm

from earwitness.errors import require
from earwitness.models.family import open_model
from earwitness.models.local_engine import TransformersEngine
from earwitness.optimizer import Optimizer
from earwitness.pocket.blank import blank_network, write_blank
from earwitness.pocket.choosing import choosing_losses
from earwitness.pocket.hearing import hearing_losses
from earwitness.pocket.settings import NAME, require_one_clip_each
from earwitness.qa.prompts import render
from earwitness.qa.questions import Question
from earwitness.report import write_report
from earwitness.report.training import training_sections
from earwitness.rl.rewards import Rewards
from earwitness.rl.sampler import LocalSampler
from earwitness.runs.folder import Record, Run
from earwitness.runs.metrics import EVENTS, METRICS, Metrics
from earwitness.runs.trackers import tracked
from trainers.adqa_settings import SftSettings
from trainers.inputs import choice_task, load_splits, question_digests, question_hashes

log = logging.getLogger(__name__)

MODEL = "model"
MOST_HOURS = 20
"""The spectrograms of all training clips are held in memory, at 0.2 GB an hour."""
RECENT_STEPS = 5


def make_pocket(settings: SftSettings) -> Record:
    require(not settings.adapter, "--model pocket starts from nothing. Leave out --adapter.")
    require(settings.learn == "letters", "A new pocket model learns letters. Give its folder as --model for more.")
    train, dev = load_splits(settings, None)
    require_one_clip_each(str(settings.train), train)
    hours = sum(clip.seconds for clip in {question.clip for question in train}) / 3600
    require(hours <= MOST_HOURS, f"{settings.train} has {hours:.0f} hours of audio. Give a pocket model {MOST_HOURS}.")
    digests = {"model": NAME} | question_digests(train=train, dev=dev)

    def format_1() -> Record:
        return {"model": NAME} | question_hashes(settings.prompt, train=train, dev=dev)

    outputs = (MODEL, METRICS, EVENTS, "dev")
    with Run.open("adqa_sft", settings, digests, outputs, format_1) as run, tracked(run, settings):
        if run.summary:
            return run.summary
        torch.set_num_threads(min(4, os.cpu_count() or 1))  # Ray sets 1 for a job; past 4, such small products slow.
        if not run.has(f"{MODEL}/config.json"):
            with tempfile.TemporaryDirectory() as folder, closing(Metrics(run)) as metrics:
                _train(Path(folder), train, settings, metrics)
                for file in sorted(Path(folder).iterdir(), key=lambda file: file.name == "config.json"):
                    run.write(f"{MODEL}/{file.name}", file.read_bytes())  # The config goes last, and marks it whole.
        summary: Record = {"model": run.path(MODEL)}
        family = open_model(run.path(MODEL), settings.prompt.time_markers)
        task = choice_task(family, Rewards({}), settings, train, dev)
        summary |= task.conclude(run, LocalSampler(TransformersEngine(family)) if dev else None, None)
        sections = training_sections(run, task, summary, run.read_records(METRICS))
        write_report(run, "Training a pocket model", **sections)
        return run.finish(summary)


def _train(folder: Path, questions: Sequence[Question], settings: SftSettings, metrics: Metrics) -> None:
    template, recipe = settings.prompt.template, settings.pocket
    write_blank(folder, (render(question, template) for question in questions), template)
    family = open_model(str(folder), settings.prompt.time_markers)
    torch.manual_seed(settings.seed)
    network, rng = blank_network(folder, family.audio_id), np.random.default_rng(settings.seed)
    clips = dict.fromkeys(question.clip for question in questions)
    mels = {clip: network.mel(clip.load()) for clip in tqdm(clips, "Reading audio", unit="clip", leave=False)}

    audio_side = nn.ModuleList([network.audio_encoder, network.audio_adapter])
    _fit(
        "hearing",
        audio_side,
        hearing_losses(network, family, questions, mels, rng),
        recipe.hearing_steps,
        0.995,
        metrics,
    )

    with torch.no_grad():
        encoded = dict(zip(mels, network.encode_mels(list(mels.values())), strict=True))
    network.decoder.embed_tokens.requires_grad_(False)  # The audio side points at these.
    language_side = nn.ModuleList([network.decoder.layers, network.decoder.norm, network.head])
    losses = choosing_losses(network, family, questions, encoded, settings.prompt, rng)
    _fit("choosing", language_side, losses, recipe.choosing_steps, recipe.stop_at, metrics)
    safetensors.torch.save_file(network.stored_tensors(), folder / "model.safetensors", {"format": "pt"})


def _fit(
    stage: str, part: nn.Module, batches: Iterator[tuple[Tensor, float]], steps: int, enough: float, metrics: Metrics
) -> None:
    """Train `part` for `steps`, or until its recent accuracy is above `enough`."""
    recipe = Optimizer(learning_rate=4e-3, warmup_share=0.03, weight_decay=0.05, beta2=0.98)
    adam = torch.optim.AdamW(part.parameters(), betas=(0.9, recipe.beta2), weight_decay=recipe.weight_decay, fused=True)
    recent: deque[float] = deque([0] * RECENT_STEPS, RECENT_STEPS)
    with tqdm(range(1, steps + 1), f"Pocket model, {stage}", unit="step") as bar:
        for step, (loss, accuracy) in zip(bar, batches, strict=False):
            adam.param_groups[0]["lr"] = recipe.rate(step, steps)
            adam.zero_grad()
            loss.backward()
            nn.utils.clip_grad_norm_(part.parameters(), recipe.clip_norm)
            adam.step()
            recent.append(accuracy)
            metrics.log(len(metrics.records) + 1, {f"{stage}/loss": loss.item(), f"{stage}/accuracy": recent[-1]})
            bar.set_postfix(accuracy=fmean(recent), refresh=False)
            if fmean(recent) > enough:
                break
