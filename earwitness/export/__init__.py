"""A step of a training run as a folder to publish or serve: an adapter or a merged model, with a model card."""

import tempfile
from pathlib import Path

import safetensors.numpy

from earwitness.data import storage
from earwitness.errors import require
from earwitness.export.card import CARD, TEMPLATE, Card
from earwitness.export.folder import replace_export
from earwitness.models.adapters import CONFIG, WEIGHTS, Adapter
from earwitness.models.family import Family
from earwitness.trained_run import TrainedRun


def export(
    location: str,
    out: str,
    step: int | str = "last",
    model: str | None = None,
    merge: bool = False,
    dtype: str = "auto",
) -> int:
    """Gives the number of the step that it wrote."""
    run, out = TrainedRun(location), storage.absolute(out)
    number, family = run.step(step), run.family(model, run.chat.time_markers)
    require(out != family.model.source.name, f"{out} is the base model. Choose another --out.")
    adapter = Adapter.load(run.adapters[number])
    merged = None
    if merge:
        from earwitness.export.merging import MergedModel

        merged = MergedModel(family, adapter, dtype)
    card = Card(run, number, family, adapter.rank, out.rpartition("/")[2], merged)
    files = {CARD: card.text().encode()} | ({TEMPLATE: card.chat_template().encode()} if family.vllm_plugin else {})
    if merged:
        replace_export(out, [*files, *merged.names], files.items(), merged.files())
    else:
        files |= adapter_files(family, adapter, card.base)
        replace_export(out, list(files), files.items())
    return number


def adapter_files(family: Family, adapter: Adapter, base: str) -> dict[str, bytes]:
    """One folder for PEFT and for vLLM, which passes over names that it does not know in silence.

    Where the two name the decoder differently, the weights get the names of the published checkpoint, with no
    `base_model.model.` before them. Each library then renames them as it does the model's own.
    """
    with tempfile.TemporaryDirectory() as folder:
        adapter.save(folder, family.decoder_path, base)
        files = {name: Path(folder, name).read_bytes() for name in (WEIGHTS, CONFIG)}
    if family.vllm_decoder_path != family.decoder_path:
        published = {f"{family.vllm_decoder_path}.{name}": weight for name, weight in adapter.weights.items()}
        files[WEIGHTS] = safetensors.numpy.save(published, {"format": "pt"})
    return files
