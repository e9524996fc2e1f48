import json
import re
import shutil

import numpy as np
import pytest
import safetensors.numpy

from earwitness.errors import UserError
from earwitness.models.adapters import CONFIG, WEIGHTS, Adapter, LoraSettings
from earwitness.models.lora import Lora
from tests.helpers import TINY


def test_all_linear_means_the_language_models_projections_only(network):
    Lora(network, LoraSettings())
    trained = [name for name, parameter in network.named_parameters() if parameter.requires_grad]
    assert len(trained) == 4 * 7 * 2
    assert all(re.fullmatch(r"decoder\.layers\.\d\.(self_attn|mlp)\.\w+_proj\.lora_.*", name) for name in trained)


@pytest.mark.parametrize("target", ["audio_encoder", "fc1", "audio_adapter.up_proj"])
def test_an_audio_side_target_is_refused(target):
    with pytest.raises(UserError, match="language model only"):
        LoraSettings(targets=(target,))


def test_a_saved_adapter_has_the_names_that_peft_wrote(family, adapter, tmp_path):
    family.save_adapter(adapter, str(tmp_path))
    ours, theirs = (safetensors.numpy.load_file(folder / WEIGHTS) for folder in (tmp_path, TINY / "adapter"))
    np.testing.assert_equal(ours, theirs)
    assert Adapter.load(str(tmp_path)).fingerprint == adapter.fingerprint


def test_what_an_engine_would_ignore_is_refused(tmp_path):
    folder = shutil.copytree(TINY / "adapter", tmp_path / "adapter")
    tower = "base_model.model.audio_encoder.layers.0.self_attn.q_proj.lora_A.weight"
    safetensors.numpy.save_file({tower: np.zeros((1, 1), np.float32)}, folder / WEIGHTS)
    with pytest.raises(UserError, match="audio_encoder"):
        Adapter.load(str(folder))
    (folder / CONFIG).write_text(json.dumps(json.loads((folder / CONFIG).read_text()) | {"use_dora": True}))
    with pytest.raises(UserError, match="use_dora"):
        Adapter.load(str(folder))


def test_a_missing_key_raises(network, adapter):
    lora, missing = Lora(network, adapter), "layers.1.mlp.up_proj.lora_B.weight"
    with pytest.raises(UserError, match=missing):
        lora.load(Adapter(adapter.alpha, {name: w for name, w in adapter.weights.items() if name != missing}))
