"""Words with their times, from Whisper, and each word's pitch and energy, from librosa."""

from collections.abc import Iterator, Sequence

import librosa
import numpy as np
import torch
from transformers import WhisperForConditionalGeneration, WhisperProcessor

from earwitness.data.audio import SAMPLE_RATE
from earwitness.models.pretrained import load_pretrained
from earwitness.tagger.catalog import Finding, Request
from earwitness.tagger.levels import FRAME_SECONDS, HOP, levels
from earwitness.tagger.speech import LIKELY, Span, SpeechDetector, excerpt, normalized
from earwitness.tagger.words import Word, timed_words

WINDOW_SECONDS, MARGIN = 28, 0.3
WINDOWS_AT_ONCE = 8
MOST_NO_SPEECH = 0.5
MOST_TOKENS = 440
"""Nearly all that Whisper's decoder holds. Scripts such as Thai take a token or more for each letter."""


class Prosody:
    def __init__(self, model: str, device: str, revision: str | None = None) -> None:
        self.processor = WhisperProcessor.from_pretrained(model, revision=revision)
        # Word times come from attention weights, which only the eager attention gives.
        self.model = load_pretrained(WhisperForConditionalGeneration, model, revision, attn_implementation="eager")
        self.model.to(device)
        self.speech = SpeechDetector(onset=LIKELY)  # A breath does Whisper no harm, but a missed word is lost.

    def __call__(self, requests: Sequence[Request]) -> list[Finding]:
        waveforms = [request.clip.load() for request in requests]
        windows = [
            (owner, span)
            for owner, waveform in enumerate(waveforms)
            for span in _windows(waveform, self.speech(waveform))
        ]
        words: list[list[Word]] = [[] for _ in waveforms]
        for first in range(0, len(windows), WINDOWS_AT_ONCE):
            some = windows[first : first + WINDOWS_AT_ONCE]
            transcripts = self._transcribe([excerpt(waveforms[owner], span) for owner, span in some])
            for (owner, (start, end)), own in zip(some, transcripts, strict=True):
                words[owner] += [(text, min(start + a, end), min(start + b, end)) for text, a, b in own]
        return [{"words": _measure(waveform, own)} for waveform, own in zip(waveforms, words, strict=True)]

    @torch.inference_mode()
    def _transcribe(self, windows: list[np.ndarray]) -> list[list[Word]]:
        loud = [normalized(window) for window in windows]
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
                features[spoken], attention_mask=mask[spoken], return_token_timestamps=True, max_new_tokens=MOST_TOKENS
            )
            rows = zip(spoken.tolist(), output["sequences"].tolist(), output["token_timestamps"].tolist(), strict=True)
            for index, tokens, times in rows:
                words[index] = timed_words(self.processor.tokenizer, tokens, times)
        return words


def _windows(waveform: np.ndarray, speech: Sequence[Span]) -> Iterator[Span]:
    """Spans that Whisper hears whole, cut at their quietest moment. Each holds speech, or Whisper would invent some."""
    if not speech:
        return
    start, last = max(0.0, speech[0][0] - MARGIN), min(len(waveform) / SAMPLE_RATE, speech[-1][1] + MARGIN)
    smooth = np.convolve(levels(waveform), np.ones(20), "same")
    while start < last:
        end = last
        if last - start > WINDOW_SECONDS:
            low, high = (round((start + share * WINDOW_SECONDS) / FRAME_SECONDS) for share in (0.5, 1))
            end = (low + int(smooth[low:high].argmin())) * FRAME_SECONDS
        if any(onset < end and start < offset for onset, offset in speech):
            yield start, end
        start = end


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
