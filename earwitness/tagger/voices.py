"""How alike the voices in a clip's speech segments are, from SpeechBrain's ECAPA-TDNN."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any

import torch
from hyperpyyaml import load_hyperpyyaml
from speechbrain.inference.classifiers import EncoderClassifier
from speechbrain.utils.checkpoints import torch_patched_state_dict_load

from earwitness.data.audio import Clip
from earwitness.errors import require
from earwitness.tagger.catalog import Finding, Request
from earwitness.tagger.speech import Span, SpeechDetector, excerpt
from earwitness.tagger.vetting import vetted_speechbrain

SHORTEST_PAUSE, SHORTEST_SEGMENT, MOST_SEGMENTS = 0.5, 0.4, 8


class Voices:
    def __init__(self, model: str, device: str, revision: str | None = None) -> None:
        hparams = _load_folder(vetted_speechbrain(model, revision))
        self.encoder = EncoderClassifier(
            hparams["modules"], hparams, run_opts={"device": "cuda:0" if device == "cuda" else device}
        )
        self.rate = self.encoder.mods.compute_features.compute_STFT.sample_rate
        self.speech = SpeechDetector(shortest_pause=SHORTEST_PAUSE)

    def __call__(self, requests: Sequence[Request]) -> list[Finding]:
        return [self._compare(request.clip) for request in requests]

    @torch.inference_mode()
    def _compare(self, clip: Clip) -> Finding:
        segments = _segments(self.speech(clip.load()))
        if len(segments) < 2:
            return {"segments": segments, "similarity": []}
        waveform = clip.load(self.rate)
        # One by one, since ECAPA's convolutions would read a batch's padding.
        voices = [
            self.encoder.encode_batch(torch.from_numpy(excerpt(waveform, span, self.rate)))[0] for span in segments
        ]
        unit = torch.nn.functional.normalize(torch.cat(voices))
        return {"segments": segments, "similarity": (unit @ unit.T).tolist()}


def _load_folder(folder: Path) -> dict[str, Any]:
    """The model's parts, with this folder's weights.

    A published YAML puts its files under `pretrained_path`, which is a hub id. SpeechBrain's `from_hparams` would go
    there, whichever folder or revision the YAML came from.
    """
    hparams = load_hyperpyyaml((folder / "hyperparams.yaml").read_text(encoding="utf-8"))
    pretrainer, modules = hparams["pretrainer"], hparams["modules"]
    used = (modules["embedding_model"], modules["mean_var_norm"])
    pretrainer.loadables = {name: part for name, part in pretrainer.loadables.items() if part in used}
    encoders = [name for name, part in pretrainer.loadables.items() if part is used[0] and pretrainer.is_loadable(name)]
    require(encoders, "Its hyperparams.yaml loads no weights into embedding_model.")
    pretrainer.add_custom_hooks(dict.fromkeys(encoders, _load_whole))
    root = f"{hparams.get('pretrained_path')}/"
    for name, path in pretrainer.paths.items():
        pretrainer.paths[name] = str(folder / (path.removeprefix(root) if path.startswith(root) else Path(path).name))
    pretrainer.set_collect_in(None)
    pretrainer.collect_files(folder)
    pretrainer.load_collected()
    return hparams


def _load_whole(network: torch.nn.Module, path: str) -> None:
    """SpeechBrain's own hook leaves a parameter random if the file lacks it."""
    missing = network.load_state_dict(torch_patched_state_dict_load(path), strict=False).missing_keys
    require(not missing, f"{Path(path).name} lacks {len(missing)} of its weights, such as {', '.join(missing[:2])}.")


def _segments(speech: Sequence[Span]) -> list[Span]:
    """If there are too many, only the longest pauses divide them."""
    spans = [(start, end) for start, end in speech if end - start >= SHORTEST_SEGMENT]
    while len(spans) > MOST_SEGMENTS:
        index = min(range(len(spans) - 1), key=lambda n: spans[n + 1][0] - spans[n][1])
        spans[index : index + 2] = [(spans[index][0], spans[index + 1][1])]
    return spans
