import json
import re
import shutil

import numpy as np
import peft
import pytest
import safetensors.torch
import torch
import transformers
import yaml
from huggingface_hub import ModelCard

import earwitness
from earwitness.data import storage
from earwitness.errors import UserError
from earwitness.export import export
from earwitness.export.merging import MergedModel
from earwitness.models.adapters import Adapter
from earwitness.models.engine import Sampling
from earwitness.optimizer import Optimizer
from earwitness.rl.prompts import ChatSettings
from jobs.export import main
from tests.exports import write_run
from tests.helpers import CLIPS, EXPECTED, MODEL, ROOT, copy_model, scaled, write_jsonl
from tests.omni import write_qwen25_omni
from trainers.notebook import train
from trainers.settings import Reporting, SftTrainSettings

SYSTEM = "/no_think\n```\n---\n<script>é</script> {{ a/b }}"


@pytest.fixture(scope="module")
def run(tmp_path_factory):
    folder = tmp_path_factory.mktemp("private")
    turns = [{"role": "user", "content": "<audio>What is it?"}]
    rows = write_jsonl(folder / "rows.jsonl", [{"messages": turns, "audios": [CLIPS[0].path], "solution": "A"}])
    usual = {"steps": 3, "questions_per_step": 1, "sampling": Sampling(max_tokens=4), "optimizer": Optimizer(1e-3)}
    usual |= {"prompt": ChatSettings(system=SYSTEM), "reporting": Reporting(checkpoint_every=1)}
    (folder / "own.py").write_text("def size(completions, **_):\n    return [len(str(x)) for x in completions]\n")
    usual |= {"rewards": {"exact_match": 1, f"{folder}/own.py:size": 1}}
    train(SftTrainSettings(model=MODEL, train=rows, dev=rows, out=str(folder / "run"), **usual))
    return folder / "run"


def fingerprint(location):
    return Adapter.load(str(location)).fingerprint


def logprobs(model, prompt=None):
    prompt = prompt or model.family.prompt(EXPECTED[0]["text"], CLIPS[0])
    return model.engine.score([prompt], range(512), model.version)[0].logprobs


def test_the_card_has_the_recipe_and_the_verdict_and_no_path(run, tmp_path):
    main(["--run", str(run), "--out", str(tmp_path)])
    assert fingerprint(tmp_path) == fingerprint(run / "adapter")
    text = (tmp_path / "README.md").read_text()
    assert ModelCard(text).data.library_name == "peft"
    assert "step 3, which is the one here" in text
    assert "exact_match" in text
    recipe = yaml.safe_load(re.search("^````yaml\n(.*?)\n````$", text, re.DOTALL | re.MULTILINE)[1])
    assert (recipe["prompt"]["system"], recipe["train"], recipe["steps"]) == (SYSTEM, "rows.jsonl", 3)
    for private in (run.parent, ROOT):
        assert str(private) not in text + (tmp_path / "adapter_config.json").read_text()


def test_any_kept_step_is_exported_and_the_card_says_whose_verdict_it_has(run, tmp_path):
    main(["--run", str(run), "--out", str(tmp_path), "--step", "2"])
    stored = safetensors.torch.load_file(run / "checkpoints/step-00000002.safetensors")
    for name, weight in Adapter.load(str(tmp_path)).weights.items():
        np.testing.assert_array_equal(weight, stored[f"weight/{name}"])
    assert "step 3, **not of step 2**" in (tmp_path / "README.md").read_text()
    main(["--run", str(run), "--out", str(tmp_path), "--step", "best"])
    assert fingerprint(tmp_path) == fingerprint(run / "best_adapter")
    with pytest.raises(UserError, match=r"does not hold step 9.*2, 3"):
        export(str(run), str(tmp_path), 9)


def test_a_moved_run_of_format_1_needs_its_own_model(tmp_path):
    old, out = ROOT / "tests/data/format_1_runs/gdpo", str(tmp_path / "out")
    with pytest.raises(UserError, match="no longer in /old/model"):
        export(str(old), out)
    model = copy_model(tmp_path)
    assert export(str(old), out, model=str(model)) == 2
    assert fingerprint(out) == fingerprint(old / "adapter")
    assert "/old" not in (tmp_path / "out/README.md").read_text()
    (model / "generation_config.json").write_text("{}")
    with pytest.raises(UserError, match="is not the model"):
        export(str(old), out, model=str(model))


def test_a_run_and_its_export_can_be_uris(run):
    storage.locate("memory://exported")[0].put(str(run), "/exported/run", recursive=True)
    for _ in range(2):
        export("memory://exported/run", "memory://exported/out")
    assert fingerprint("memory://exported/out") == fingerprint(run / "adapter")


def test_only_an_earlier_export_is_replaced(run, tmp_path):
    (tmp_path / "notes.txt").write_text("mine")
    export(str(run), str(tmp_path))
    export(str(run), str(tmp_path), merge=True)
    assert not list(tmp_path.glob("adapter*"))
    (tmp_path / "README.md").write_text("edited")
    before = {path: path.read_bytes() for path in tmp_path.iterdir()}
    for out in (tmp_path, run / "adapter"):
        with pytest.raises(UserError, match="export did not write"):
            export(str(run), str(out))
    assert before == {path: path.read_bytes() for path in tmp_path.iterdir()}
    assert before[tmp_path / "notes.txt"] == b"mine"


def test_a_run_folder_brings_its_model_adapter_and_prompt(run):
    spelled_out = earwitness.load(MODEL, run / "adapter", system=SYSTEM)
    for model in (earwitness.load(run), earwitness.load(MODEL, adapter=run)):
        assert model.chat == spelled_out.chat
        np.testing.assert_array_equal(logprobs(model), logprobs(spelled_out))


def test_a_model_merged_in_shards_gives_the_known_logprobs(family, adapter, tmp_path):
    for name, content in MergedModel(family, adapter, shard_parameters=200_000).files():
        (tmp_path / name).write_bytes(content)
    assert len(list(tmp_path.glob("*.safetensors"))) > 2
    np.testing.assert_allclose(logprobs(earwitness.load(tmp_path)), EXPECTED[0]["logprobs_with_adapter"], atol=1e-4)


@pytest.mark.parametrize(
    ("factor", "dtype", "stored", "said"),
    [
        (0.01, "auto", "float32", "Load it in"),
        (0.01, "base", "bfloat16", "rounded"),
        (3, "auto", "bfloat16", "rounded"),
    ],
)
def test_an_update_that_bfloat16_would_spoil_stays_in_float32(adapter, tmp_path, factor, dtype, stored, said):
    model, out, adapter = copy_model(tmp_path), tmp_path / "out", scaled(adapter, factor)
    base = {name: x.bfloat16() for name, x in safetensors.torch.load_file(model / "model.safetensors").items()}
    safetensors.torch.save_file(base, model / "model.safetensors")
    (model / "config.json").write_text((model / "config.json").read_text().replace("float32", "bfloat16"))
    export(write_run(tmp_path / "run", model, adapter), str(out), merge=True, dtype=dtype)
    module = adapter.modules[0]
    down, up = (adapter.tensors()[f"{module}.lora_{x}.weight"] for x in "AB")
    name = f"language_model.{module}.weight"
    wanted = (base[name].float() + up @ down * (adapter.alpha / adapter.rank)).to(getattr(torch, stored))
    torch.testing.assert_close(safetensors.torch.load_file(out / "model.safetensors")[name], wanted, rtol=0, atol=0)
    assert json.loads((out / "config.json").read_text())["dtype"] == stored
    assert said in (out / "README.md").read_text()


def test_the_cards_of_an_omni_load_in_peft_transformers_and_earwitness(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    base, rng = write_qwen25_omni(tmp_path / "omni"), np.random.default_rng(0)
    shapes = {"lora_A": (2, 64), "lora_B": (64, 2)}
    weights = {f"layers.1.self_attn.o_proj.{x}.weight": rng.normal(size=s).astype("f") for x, s in shapes.items()}
    run = write_run(tmp_path / "run", base, Adapter(1, weights))
    trained = earwitness.load(run)
    prompt = trained.family.prompt("What is it?", CLIPS[0])
    wanted = logprobs(trained, prompt)
    assert np.abs(wanted - logprobs(earwitness.load(base), prompt)).max() > 0.1
    mel = torch.tensor(trained.family.mel(CLIPS[0].load()))[None]
    inputs = {"input_ids": torch.tensor([prompt.ids]), "input_features": mel}
    inputs |= {"feature_attention_mask": torch.ones(1, mel.shape[2], dtype=torch.long)}
    inputs |= {"attention_mask": torch.ones_like(inputs["input_ids"])}
    for out, kind in (("lora", peft.PeftModel), ("merged", transformers.PreTrainedModel)):
        export(run, out, merge=out == "merged")
        shutil.copy(CLIPS[0].path, "clip.wav")
        ours, plain = re.findall("```python\n(.*?)```", (tmp_path / out / "README.md").read_text(), re.DOTALL)
        exec(ours.replace('"clip.wav"', '"clip.wav", max_tokens=1'), names := {})
        np.testing.assert_allclose(logprobs(names["model"], prompt), wanted, atol=1e-3)
        exec(plain, names)
        assert isinstance(names["model"], kind)
        with torch.no_grad():
            np.testing.assert_allclose(names["model"](**inputs).logits[0, -1].log_softmax(-1), wanted, atol=1e-3)
    merged, published = (safetensors.torch.load_file(f"{folder}/model.safetensors") for folder in ("merged", base))
    assert merged.keys() == published.keys()
    changed = [name for name in merged if not merged[name].equal(published[name])]
    assert changed == ["thinker.model.layers.1.self_attn.o_proj.weight"]
