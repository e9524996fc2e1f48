"""How well speech and pauses are found, by the voice detector and by an energy threshold.

    python benchmarks/pauses.py MEETINGS UTTERANCES

MEETINGS is a folder of WAV files with a reference.rttm. UTTERANCES is searched for FLAC files of read speech.
"""

import sys
from collections import defaultdict
from collections.abc import Callable, Sequence
from pathlib import Path

import numpy as np

from earwitness.data.audio import SAMPLE_RATE, Clip
from earwitness.tagger.pauses import sounding
from earwitness.tagger.speech import Span, SpeechDetector

Detector = Callable[[np.ndarray], list[Span]]
TOLERANCE = 0.1


def speech_scores(detect: Detector, folder: Path) -> str:
    """Precision and recall of the time that holds speech."""
    turns = defaultdict(list)
    for line in (folder / "reference.rttm").read_text().splitlines():
        _, name, _, start, seconds, *_ = line.split()
        turns[name].append((float(start), float(start) + float(seconds)))
    counts = np.zeros(3)
    for name, spans in turns.items():
        waveform = Clip.probe(str(folder / f"{name}.wav")).load()
        found, true = mask(detect(waveform), len(waveform)), mask(spans, len(waveform))
        counts += [(found & true).sum(), found.sum(), true.sum()]
    return f"precision {counts[0] / counts[1]:.1%}, recall {counts[0] / counts[2]:.1%}"


def mask(spans: Sequence[Span], samples: int) -> np.ndarray:
    inside = np.zeros(samples, bool)
    for start, end in spans:
        inside[round(start * SAMPLE_RATE) : round(end * SAMPLE_RATE)] = True
    return inside


def inserted_pauses_found(detect: Detector, utterances: Sequence[np.ndarray], snr: float) -> int:
    """Each goes in at the loudest moment of an utterance's middle half, so that no natural pause touches it."""
    rng, found = np.random.default_rng(0), 0
    for waveform in utterances:
        quarter, length = len(waveform) // 4, round(rng.uniform(0.3, 2) * SAMPLE_RATE)
        cut = quarter + np.convolve(waveform[quarter : 3 * quarter] ** 2, np.ones(1600), "same").argmax()
        paused = np.insert(waveform, cut, np.zeros(length))
        paused += rng.normal(0, 1, len(paused)) * waveform.std() * 10 ** (-snr / 20)
        pauses = np.ravel(detect(paused))[1:-1].reshape(-1, 2)
        found += bool((np.abs(pauses - np.array([cut, cut + length]) / SAMPLE_RATE) <= TOLERANCE).all(axis=1).any())
    return found


def main(meetings: Path, speech: Path) -> None:
    utterances = [Clip.probe(str(path)).load() for path in sorted(speech.rglob("*.flac"))]
    detectors: dict[str, Detector] = {"Energy": sounding, "Silero VAD": SpeechDetector()}
    for name, detect in detectors.items():
        print(f"{name}: speech in meetings: {speech_scores(detect, meetings)}")
        for snr in (np.inf, 20, 10, 0):
            found = inserted_pauses_found(detect, utterances, snr)
            print(f"{name}: inserted pauses, with white noise {snr} dB down: {found} of {len(utterances)}")


if __name__ == "__main__":
    main(*map(Path, sys.argv[1:]))
