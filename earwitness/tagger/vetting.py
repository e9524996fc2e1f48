"""pyannote's and SpeechBrain's loaders run whatever a model's files name. These checks come before them."""

from pathlib import Path

import torch
import yaml

_SPEECHBRAIN_TAGS = {"!ref"} | {
    f"!new:speechbrain.{name}"
    for name in (
        "dataio.encoder.CategoricalEncoder",
        "lobes.features.Fbank",
        "lobes.models.ECAPA_TDNN.Classifier",
        "lobes.models.ECAPA_TDNN.ECAPA_TDNN",
        "processing.features.InputNormalization",
        "utils.parameter_transfer.Pretrainer",
    )
}
_DIARIZATION = "pyannote.audio.pipelines.SpeakerDiarization"
_PARTS = ("segmentation", "embedding", "plda")


class UnsafeModel(ValueError):
    def __init__(self, file: Path, what: object) -> None:
        super().__init__(f"{file.name} names {what}, which could run code, so it is not loaded.")


def vetted_speechbrain(model: str, revision: str | None = None) -> Path:
    """The model's folder. SpeechBrain reads its weights with torch's restricted unpickler already."""
    file = _folder(model, revision) / "hyperparams.yaml"
    tags = {tag for event in yaml.parse(file.read_bytes(), yaml.SafeLoader) if (tag := getattr(event, "tag", None))}
    if tags - _SPEECHBRAIN_TAGS:
        raise UnsafeModel(file, min(tags - _SPEECHBRAIN_TAGS))
    return file.parent


def vetted_pyannote(model: str, revision: str | None = None) -> Path:
    """The folder of a diarization pipeline that holds all its parts, as community-1 does."""
    from pyannote.audio.core.task import Problem, Resolution, Specifications

    file = _folder(model, revision) / "config.yaml"
    config = yaml.safe_load(file.read_bytes())
    if config["pipeline"]["name"] != _DIARIZATION or "preprocessors" in config:
        raise UnsafeModel(file, config.get("preprocessors", config["pipeline"]["name"]))
    for part in _PARTS:
        if (place := config["pipeline"]["params"].get(part)) != f"$model/{part}":
            raise UnsafeModel(file, f"{place} for its {part}, and not its own folder")
    for weights in (file.parent / part / "pytorch_model.bin" for part in _PARTS[:2]):
        with torch.serialization.safe_globals([Problem, Resolution, Specifications, torch.torch_version.TorchVersion]):
            stored = torch.load(weights, map_location="cpu", weights_only=True)
        if not (module := stored["pyannote.audio"]["architecture"]["module"]).startswith("pyannote.audio.models."):
            raise UnsafeModel(weights, module)
        for entry in stored.values():  # Lightning calls an `_instantiator` among the hyperparameters.
            if isinstance(entry, dict) and "_instantiator" in entry:
                raise UnsafeModel(weights, entry["_instantiator"])
    return file.parent


def _folder(model: str, revision: str | None) -> Path:
    import huggingface_hub

    return Path(model if Path(model).is_dir() else huggingface_hub.snapshot_download(model, revision=revision))
