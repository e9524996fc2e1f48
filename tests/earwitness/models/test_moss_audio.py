import json

import numpy as np
import pytest
import safetensors.torch
import torch

from earwitness.data.audio import Clip
from earwitness.errors import UserError
from earwitness.models.family import open_model
from earwitness.models.local_engine import TransformersEngine
from earwitness.qa.prompts import PromptSettings, make_prompt
from tests.helpers import CLIPS, EXPECTED, MODEL, ask, copy_model, local_version, published_like

EVERY_TOKEN = range(512)


def expected_prompts(family):
    asked = (ask(row["choices"], text=row["question"], clip=clip) for row, clip in zip(EXPECTED, CLIPS, strict=True))
    return [make_prompt(family, question, PromptSettings()) for question in asked]


def test_prompt_ids_are_the_known_ones(family, tmp_path):
    for each in (family, open_model(published_like(tmp_path))):
        assert [list(prompt.ids) for prompt in expected_prompts(each)] == [row["input_ids"] for row in EXPECTED]


@pytest.mark.parametrize("batched", [False, True])
def test_logprobs_are_the_known_ones_as_the_adapter_comes_and_goes(family, adapter, batched):
    engine, prompts = TransformersEngine(family), expected_prompts(family)
    for version, key in [
        (None, "logprobs"),
        (local_version("a", adapter), "logprobs_with_adapter"),
        (None, "logprobs"),
    ]:
        batches = [prompts] if batched else [[prompt] for prompt in prompts]
        scored = [token.logprobs for batch in batches for token in engine.score(batch, EVERY_TOKEN, version)]
        np.testing.assert_allclose(scored, [row[key] for row in EXPECTED], rtol=0, atol=1e-4)


def test_placeholders_equal_rows_at_boundary_lengths_and_rows_ignore_the_batch(family, network):
    lengths = [1600, 1759, 1760, 31999, 32000, 63999, 64000, 64160, 65281, 128000, 128161]
    waveforms = [Clip(CLIPS[2].path, samples).load() for samples in lengths]
    batched = network.encode_mels([network.mel(waveform) for waveform in waveforms])
    for samples, waveform, together in zip(lengths, waveforms, batched, strict=True):
        assert len(together) == family.audio_ids(samples).count(family.audio_id)
        torch.testing.assert_close(together, network.encode(waveform), rtol=0, atol=1e-4)


def test_time_markers_can_be_off(family):
    plain = open_model(MODEL, time_markers=False).audio_ids(160_000)
    assert plain == [family.audio_id] * 125
    assert [token - 15 for token in family.audio_ids(160_000) if token != family.audio_id] == [2, 4, 6, 8, 1, 0]


def test_ids_default_to_the_published_ones(tmp_path):
    (copy_model(tmp_path) / "processor_config.json").unlink()
    family = open_model(str(tmp_path / "model"))
    assert (family.audio_start, family.audio_id, family.audio_end) == (151669, 151654, 151670)


def test_sharded_bfloat16_checkpoints_load(tmp_path, network):
    folder = copy_model(tmp_path)
    tensors = {name: tensor.bfloat16() for name, tensor in network.stored_tensors().items()}
    (folder / "model.safetensors").unlink()
    shard_of = {name: f"model-{number % 2}.safetensors" for number, name in enumerate(tensors)}
    for shard in set(shard_of.values()):
        safetensors.torch.save_file({n: t for n, t in tensors.items() if shard_of[n] == shard}, folder / shard)
    (folder / "model.safetensors.index.json").write_text(json.dumps({"weight_map": shard_of}))
    engine = TransformersEngine(open_model(str(folder)), dtype="bfloat16")
    torch.testing.assert_close(engine.network.stored_tensors(), tensors, rtol=0, atol=0)
    (scored,) = engine.score(expected_prompts(engine.family)[:1], EVERY_TOKEN)
    assert np.abs(scored.logprobs - EXPECTED[0]["logprobs"]).mean() < 0.1


@pytest.mark.parametrize("name", ["lm_head.weight", "stray.weight"])
def test_a_missing_or_unexpected_tensor_is_an_error(tmp_path, name):
    path = copy_model(tmp_path) / "model.safetensors"
    tensors = safetensors.torch.load(path.read_bytes())
    if tensors.pop(name, None) is None:
        tensors[name] = torch.zeros(1)
    safetensors.torch.save_file(tensors, path)
    with pytest.raises(UserError, match=name):
        TransformersEngine(open_model(str(path.parent)))


def test_a_hub_id_loads_at_the_revision_that_was_found(tmp_path, monkeypatch):
    import huggingface_hub.constants

    repository, commit = tmp_path / "models--owner--tiny", "a" * 40
    (repository / "snapshots").mkdir(parents=True)
    copy_model(tmp_path).rename(repository / "snapshots" / commit)
    (repository / "refs").mkdir()
    (repository / "refs/main").write_text(commit)
    monkeypatch.setattr(huggingface_hub.constants, "HF_HUB_CACHE", str(tmp_path))
    monkeypatch.setattr(huggingface_hub.constants, "HF_HUB_OFFLINE", True)
    engine = TransformersEngine(open_model("owner/tiny"))
    assert engine.family.model.source.revision == commit
    (scored,) = engine.score(expected_prompts(engine.family)[:1], EVERY_TOKEN)
    np.testing.assert_allclose(scored.logprobs, EXPECTED[0]["logprobs"], rtol=0, atol=1e-4)
    with pytest.raises(UserError, match="owner/absent"):
        open_model("owner/absent")


def test_a_folder_that_is_no_model_is_named(tmp_path):
    with pytest.raises(UserError, match=r"holds no config\.json"):
        open_model(str(tmp_path))
    (tmp_path / "config.json").write_text('{"model_type": "bert"}')
    with pytest.raises(UserError, match=r"bert.*moss_audio"):
        open_model(str(tmp_path))
