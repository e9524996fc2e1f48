import numpy as np
import peft
import pytest
import safetensors
import torch
import transformers

from earwitness.data.audio import Clip
from earwitness.errors import UserError
from earwitness.models.adapters import Adapter, LoraSettings
from earwitness.models.engine import Sampling
from earwitness.models.family import open_model
from earwitness.models.local_engine import TransformersEngine
from earwitness.models.lora import Lora
from earwitness.rl.examples import Objective
from earwitness.rl.loss import policy_loss
from tests.helpers import CLIPS, assert_close, gradient, local_version, plain_loss, random_examples
from tests.omni import write_qwen3_omni, write_qwen25_omni


@pytest.fixture(scope="module")
def omni(tmp_path_factory):
    return open_model(write_qwen25_omni(tmp_path_factory.mktemp("omni")))


def own_logprobs(thinker, omni, prompt):
    """transformers' own forward pass, on features that are padded as its processor pads them."""
    padding = (
        {"padding": True, "truncation": False} if "Qwen3" in omni.transformers_class else {"padding": "max_length"}
    )
    features = omni.extractor(
        prompt.clip.load(), sampling_rate=16000, return_attention_mask=True, return_tensors="pt", **padding
    )
    ids = torch.tensor([prompt.ids])
    with torch.no_grad():
        output = thinker(
            input_ids=ids,
            attention_mask=torch.ones_like(ids),
            input_features=features.input_features,
            feature_attention_mask=features.attention_mask,
        )
    return output.logits[0].log_softmax(dim=-1).numpy()


def random_lora(omni):
    network = omni.load(torch.device("cpu"), torch.float32)
    torch.manual_seed(0)
    lora = Lora(network, LoraSettings(rank=4, alpha=8))
    for parameter in lora.parameters.values():
        torch.nn.init.normal_(parameter, std=0.1)
    return network, lora


@pytest.mark.parametrize("write", [write_qwen25_omni, write_qwen3_omni])
def test_scores_and_samples_match_transformers(write, tmp_path):
    omni = open_model(write(tmp_path))
    with safetensors.safe_open(omni.folder / "model.safetensors", "pt") as file:
        assert f"{omni.vllm_decoder_path}.layers.0.self_attn.q_proj.weight" in set(file.keys())
    thinker = getattr(transformers, omni.transformers_class).from_pretrained(omni.folder)
    prompts = [omni.prompt("What is it?", Clip(CLIPS[2].path, n)) for n in (1600, 16001, 32000, 32161, 200_000)]
    engine = TransformersEngine(omni)
    groups = engine.sample(prompts, Sampling(completions=2, max_tokens=4))
    for prompt, scored, (_, completion) in zip(prompts, engine.score(prompts, range(512)), groups, strict=True):
        wanted = own_logprobs(thinker, omni, prompt.followed_by(completion.ids[:-1]))[len(prompt.ids) - 1 :]
        np.testing.assert_allclose(scored.logprobs, wanted[0], rtol=0, atol=1e-4)
        np.testing.assert_allclose(completion.logprobs, wanted[range(len(wanted)), completion.ids], rtol=0, atol=1e-4)


def test_peft_itself_loads_our_adapter(omni, tmp_path):
    omni.save_adapter(random_lora(omni)[1].export(), str(tmp_path))
    thinker = getattr(transformers, omni.transformers_class).from_pretrained(omni.folder)
    prompt = omni.prompt("What is it?", CLIPS[0])
    base = own_logprobs(thinker, omni, prompt)[-1]
    adapted = own_logprobs(peft.PeftModel.from_pretrained(thinker, tmp_path), omni, prompt)[-1]
    (scored,) = TransformersEngine(omni).score([prompt], range(512), local_version("a", Adapter.load(str(tmp_path))))
    np.testing.assert_allclose(scored.logprobs, adapted, rtol=0, atol=1e-4)
    assert np.abs(adapted - base).max() > 0.1


def test_the_fast_gradient_is_the_plain_one(omni):
    (network, lora), examples = random_lora(omni), random_examples(omni, 2)
    wanted = gradient(plain_loss(network, examples, Objective(12)), lora)
    network.decoder.activation_checkpointing_enable()
    network.decoder.train()
    assert_close(gradient(policy_loss(network, examples, Objective(12))[0], lora), wanted)


def test_qwen3_omni_refuses_adapters_before_anything_loads(tmp_path):
    with pytest.raises(UserError, match="only answers"):
        open_model(write_qwen3_omni(tmp_path)).load_adapter("anywhere")
