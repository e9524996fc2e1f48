"""Words with their times, from Whisper, and each word's pitch and energy, from librosa."""

from collections.abc import Iterator, Sequence
from typing import Any

import librosa
import numpy as np
import torch
from transformers import WhisperForConditionalGeneration, WhisperProcessor

from earwitness.audio import SAMPLE_RATE
from earwitness.tagger.catalog import Finding
from earwitness.tagger.pauses import FRAME_SECONDS, HOP, Span, excerpt, levels, sounding

WINDOW_SECONDS = 28
WINDOWS_AT_ONCE = 8
STEADY_DB = 6
"""Speech rises and falls by more than this. Hum, hiss and tones do not, and Whisper would caption them."""
MOST_NO_SPEECH = 0.5

Word = tuple[str, float, float]


class Prosody:
    def __init__(self, model: str, device: str) -> None:
        self.processor = WhisperProcessor.from_pretrained(model)
        # Word times come from attention weights, which only the eager attention gives.
        self.model = WhisperForConditionalGeneration.from_pretrained(
            model, attn_implementation="eager", dtype=torch.float32
        ).to(device)

    def __call__(self, waveforms: Sequence[np.ndarray], captions: Sequence[tuple[str, ...]]) -> list[Finding]:
        windows = [(owner, span) for owner, waveform in enumerate(waveforms) for span in _windows(waveform)]
        words: list[list[Word]] = [[] for _ in waveforms]
        for first in range(0, len(windows), WINDOWS_AT_ONCE):
            some = windows[first : first + WINDOWS_AT_ONCE]
            heard = self._transcribe([excerpt(waveforms[owner], span) for owner, span in some])
            for (owner, (start, end)), own in zip(some, heard, strict=True):
                words[owner] += [(text, min(start + a, end), min(start + b, end)) for text, a, b in own]
        return [{"words": _measure(waveform, own)} for waveform, own in zip(waveforms, words, strict=True)]

    @torch.inference_mode()
    def _transcribe(self, windows: list[np.ndarray]) -> list[list[Word]]:
        loud = [window * (0.5 / np.abs(window).max()) for window in windows]
        inputs = self.processor(loud, sampling_rate=SAMPLE_RATE, return_attention_mask=True, return_tensors="pt")
        features, mask = inputs.input_features.to(self.model.device), inputs.attention_mask.to(self.model.device)
        config = self.model.generation_config
        start = torch.full((len(windows), 1), config.decoder_start_token_id, device=self.model.device)
        first = self.model(features, decoder_input_ids=start).logits[:, 0].softmax(dim=-1)
        spoken = torch.nonzero(first[:, config.no_timestamps_token_id - 1] < MOST_NO_SPEECH)[:, 0]
        words: list[list[Word]] = [[] for _ in windows]
        if len(spoken):
            # The mask keeps the alignment off the padding, where words would be stamped at 29.98 s.
            output = self.model.generate(
                features[spoken], attention_mask=mask[spoken], return_token_timestamps=True, max_new_tokens=224
            )
            rows = zip(spoken.tolist(), output["sequences"].tolist(), output["token_timestamps"].tolist(), strict=True)
            for index, tokens, times in rows:
                words[index] = _join_tokens(self.processor.tokenizer, tokens, times)
        return words


def _windows(waveform: np.ndarray) -> Iterator[Span]:
    """Stretches that Whisper hears whole, cut at their quietest moment, which may hold speech."""
    spans, decibels = sounding(waveform), levels(waveform)
    if not spans:
        return
    start, last = max(0.0, spans[0][0] - 0.2), min(len(waveform) / SAMPLE_RATE, spans[-1][1] + 0.2)
    smooth = np.convolve(decibels, np.ones(20), "same")
    while start < last:
        end = last
        if last - start > WINDOW_SECONDS:
            low, high = (round((start + share * WINDOW_SECONDS) / FRAME_SECONDS) for share in (0.5, 1))
            end = (low + int(smooth[low:high].argmin())) * FRAME_SECONDS
        inside = decibels[round(start / FRAME_SECONDS) : round(end / FRAME_SECONDS) + 1]
        audible = inside[inside > inside.max() - 60]
        if np.ptp(np.percentile(audible, [10, 90])) > STEADY_DB:
            yield start, end
        start = end


def _join_tokens(tokenizer: Any, tokens: list[int], times: list[float]) -> list[Word]:
    """A token's time is its end, so it starts where the one before it ends."""
    groups: list[list[int]] = []
    for index, token in enumerate(tokens):
        if token < tokenizer.eos_token_id:  # Control and time tokens come after it.
            if not groups or tokenizer.convert_ids_to_tokens(token).startswith("Ġ"):
                groups.append([])
            groups[-1].append(index)
    words = [
        (tokenizer.decode([tokens[i] for i in group]).strip(), times[max(0, group[0] - 1)], times[group[-1]])
        for group in groups
    ]
    return [word for word in words if any(character.isalnum() for character in word[0])]


def _measure(waveform: np.ndarray, words: list[Word]) -> list[Finding]:
    if not words:
        return []
    decibels = levels(waveform)
    pitches = librosa.yin(waveform, fmin=60, fmax=500, sr=SAMPLE_RATE, frame_length=1024, hop_length=HOP)
    measured = []
    for text, start, end in words:
        first = min(round(start / FRAME_SECONDS), len(decibels) - 1)
        frames = np.arange(first, max(first + 1, min(round(end / FRAME_SECONDS), len(decibels))))
        peak = decibels[frames].max()
        # Whisper stretches words over the pauses beside them. Their loudest frames are the voiced ones.
        audible, voiced = (frames[decibels[frames] >= peak - drop] for drop in (25, 8))
        span = np.clip([audible[0] * FRAME_SECONDS, (audible[-1] + 1) * FRAME_SECONDS], start, end)
        early, late = np.median(pitches[voiced[: len(voiced) // 2 + 1]]), np.median(pitches[voiced[len(voiced) // 2 :]])
        measured.append(
            {
                "word": text,
                "start": float(span[0]),
                "end": float(span[1]),
                "hertz": float(np.median(pitches[voiced])),
                "semitones_rise": float(12 * np.log2(late / early)),
                "decibels": float(peak),
            }
        )
    return measured
