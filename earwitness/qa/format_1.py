"""How runs of format 1 hashed their inputs and wrote answers. This serves only to open them, so it may not change."""

import csv
import hashlib
import io
import json
import math
import posixpath
from collections.abc import Iterable, Mapping
from functools import cache

from earwitness.data import storage
from earwitness.data.audio import SAMPLE_RATE, SHORTEST, Clip
from earwitness.errors import UserError
from earwitness.models.sources import Source
from earwitness.qa.questions import Question

_SAMPLE_BYTES = 1 << 20


def of_file(location: str) -> str:
    return hashlib.sha256(storage.read_bytes(location)).hexdigest()[:16]


def of_model(source: Source) -> str:
    """A hub's revision, or a hash of the settings and of 16 samples of each weight file."""
    if source.on_hub:
        return source.revision
    digest, folder = hashlib.sha256(), source.folder()
    for path in sorted([*folder.glob("*.json"), *folder.glob("*.safetensors")]):
        size = path.stat().st_size
        with path.open("rb") as file:
            for start in range(0, size, max(_SAMPLE_BYTES, size // 16)):
                file.seek(start)
                digest.update(file.read(_SAMPLE_BYTES))
    return digest.hexdigest()[:16]


def of_questions(questions: Iterable[Question], crop_seconds: float | None = None) -> str:
    """Of what the questions say, and of their clips' names and lengths."""
    digest, samples = hashlib.sha256(), cache(_samples)
    for q in questions:
        clip = posixpath.basename(q.clip.path), samples(q.clip, crop_seconds)
        digest.update(json.dumps([q.id, clip, q.text, q.choices, sorted(q.gold), q.reasoning]).encode())
        if not q.is_simple:  # No run of that format saw such a prompt, so none may go on with it.
            digest.update(b"\0")
    return digest.hexdigest()[:16]


def answers_csv(answers: Mapping[str, str]) -> bytes:
    text = io.StringIO()
    csv.writer(text).writerows([("question", "answer"), *answers.items()])
    return text.getvalue().encode()


def _samples(clip: Clip, crop_seconds: float | None) -> int:
    """As libsndfile counts them, which for a lossy file may not be as today's decoder does. 0 if it was not opened."""
    import soundfile

    if not clip.samples:
        return 0
    try:
        with storage.reading(clip.path) as file:
            header = soundfile.info(file)
    except UserError:  # Then it was no input of that run, and the hash will differ.
        return -1
    whole = Clip(clip.path, max(SHORTEST, math.ceil(header.frames * SAMPLE_RATE / header.samplerate)))
    return (whole.cropped(crop_seconds) if crop_seconds else whole).samples
