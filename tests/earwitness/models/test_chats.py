"""Prompts with a system turn, several turns, and no, one or several clips."""

import numpy as np
import pytest
import torch
import transformers
from hypothesis import given
from hypothesis import strategies as st

from earwitness.data.audio import Clip
from earwitness.errors import UserError
from earwitness.models.engine import Sampling
from earwitness.models.families.moss_audio import MossAudio
from earwitness.models.family import open_model
from earwitness.models.local_engine import TransformersEngine
from earwitness.models.lora import Lora
from earwitness.models.memory import Limits
from earwitness.models.prompt import Message, Prompt
from earwitness.models.step_audio import StepAudio
from earwitness.rl.examples import Objective
from earwitness.rl.gradient import Gradients
from tests.helpers import CLIPS, assert_close, chats, gradient, plain_logprobs, plain_loss, random_examples
from tests.omni import write_qwen3_omni, write_qwen25_omni

CLIP = CLIPS[0].cropped(0.2)


@pytest.fixture(scope="module", params=[write_qwen25_omni, write_qwen3_omni])
def omni(request, tmp_path_factory):
    return open_model(request.param(tmp_path_factory.mktemp("omni")))


def chatml(family, messages):
    """With one placeholder for each clip, as a chat template leaves it for the processor."""
    tag = family.tokenizer.decode([family.audio_start, family.audio_id, family.audio_end], skip_special_tokens=False)
    default = [Message("system", (family.system,))] if family.system and messages[0].role != "system" else []
    turns = []
    for turn in (*default, *messages):
        content = "".join(tag if isinstance(part, Clip) else part for part in turn.parts)
        turns.append(f"<|im_start|>{turn.role}\n{content}<|im_end|>\n")
    return "".join(turns) + "<|im_start|>assistant\n"


def own_processor(omni):
    """The video processor needs torchvision and audio needs neither, so the one for images stands in its place."""
    kind = getattr(transformers, omni.transformers_class.replace("ThinkerForConditionalGeneration", "Processor"))

    class AudioOnly(kind):
        def check_argument_for_proper_class(self, name, argument):
            pass

    audio = {"audio_token": omni.audio_id, "audio_bos_token": omni.audio_start, "audio_eos_token": omni.audio_end}
    tokens = {name: omni.tokenizer.id_to_token(token) for name, token in audio.items()}
    tokens |= {name: f"<|{name}|>" for name in ("image_token", "video_token", "vision_bos_token", "vision_eos_token")}
    tokenizer = transformers.AutoTokenizer.from_pretrained(omni.folder, extra_special_tokens=tokens)
    images = transformers.Qwen2VLImageProcessorPil()
    return AudioOnly(
        image_processor=images, video_processor=images, feature_extractor=omni.extractor, tokenizer=tokenizer
    )


def test_ids_and_scores_are_those_of_omnis_own_processor_and_model(omni):
    processor, prompts = own_processor(omni), list(map(omni.chat, chats()))
    thinker = getattr(transformers, omni.transformers_class).from_pretrained(omni.folder)
    scores = TransformersEngine(omni).score(prompts, range(512))
    for messages, prompt, scored in zip(chats(), prompts, scores, strict=True):
        audio = [clip.load() for clip in prompt.clips] or None
        inputs = processor(text=chatml(omni, messages), audio=audio, return_tensors="pt")
        assert tuple(inputs["input_ids"][0].tolist()) == prompt.ids
        with torch.no_grad():
            wanted = thinker(**inputs).logits[0, -1].log_softmax(dim=-1)
        np.testing.assert_allclose(scored.logprobs, wanted, rtol=0, atol=1e-3)


def test_only_qwen3_omni_leaves_out_earlier_reasoning(omni):
    asked = Message("user", ("Why?",))
    prompt = omni.chat([asked, Message("assistant", ("<think>\nHm.\n</think>\n\nSo.",)), asked])
    kept = "" if "Qwen3" in omni.transformers_class else "<think>\nHm.\n</think>\n\n"
    assert list(prompt.ids) == omni.encode_controls(chatml(omni, [asked, Message("assistant", (f"{kept}So.",)), asked]))


@pytest.mark.parametrize("text", ["Which?", "\nWhich?"])
def test_moss_reads_one_line_break_after_a_run_of_clips(family, text):
    prompt = family.chat([Message("user", (CLIP, CLIP, text))])
    wanted = chatml(family, [Message("user", (CLIP, CLIP, "\nWhich?"))])
    assert family.vllm_request(prompt, [CLIP.load()] * 2)["prompt_token_ids"] == family.encode_controls(wanted)
    assert family.chat([Message("user", (CLIP, text))]) == family.prompt("Which?", CLIP)


CONTROLS = ["<|im_start|>", "<|im_end|>", "<|AUDIO|>", "<|audio_bos|>", "<|audio_eos|>", "<think>", "</think>"]


@given(st.lists(st.sampled_from([*CONTROLS, "a", " ", "\n", "<|"])).map("".join))
def test_text_makes_no_control_token_but_the_assistants_think_tags(family, text):
    def counts(ids):
        return [list(ids).count(family.tokenizer.token_to_id(token)) for token in CONTROLS]

    turns = [Message(role, (text,)) for role in ("system", "user", "assistant", "user")]
    thoughts = [text.count("<think>"), text.count("</think>")]
    assert counts(family.chat(turns).ids) == [5, 4, 0, 0, 0, *thoughts]
    assert counts(family.encode_reply(text)) == [0, 0, 0, 0, 0, *thoughts]
    assert family.decode(family.encode_reply(text)) == text


def test_placeholders_sampled_after_a_prompt_reach_vllm_as_they_are(family):
    sampled = [family.audio_start, family.audio_id, family.audio_id, family.audio_end]
    for prompt in map(family.chat, chats()):
        waveforms = [clip.load() for clip in prompt.clips]
        bare, longer = (family.vllm_request(each, waveforms) for each in (prompt, prompt.followed_by(sampled)))
        assert longer["prompt_token_ids"] == bare["prompt_token_ids"] + sampled
        assert bare["prompt_token_ids"].count(family.audio_id) == len(prompt.clips)
        assert ("multi_modal_data" in bare) == bool(prompt.clips)


def test_a_family_that_overrides_prompt_takes_one_clip_and_refuses_more(family):
    class Plain(MossAudio):
        def prompt(self, text, clip, seed=0):
            return Prompt((*self.audio_ids(clip.samples), *self.encode(text)), clip, seed)

    plain = Plain(family.model)
    prompt = plain.chat([Message("user", (CLIP, "Why?"))], seed=3)
    assert prompt == Prompt((*family.audio_ids(CLIP.samples), *family.encode("Why?")), (CLIP,), 3)
    for messages in [*chats(), [Message("user", ("Why?", CLIP))], [Message("user", ("Why?",))]]:
        with pytest.raises(UserError, match="Plain formats only one turn"):
            plain.chat(messages)


@pytest.mark.parametrize("together", [False, True])
@pytest.mark.parametrize("chosen", [slice(0, 1), slice(2, 3), slice(None)], ids=["no audio", "three clips", "mixed"])
def test_the_fast_gradient_is_the_plain_one(family, network, adapter, chosen, together):
    prompts, lora = list(map(family.chat, chats()[chosen])), Lora(network, adapter)
    examples = random_examples(family, len(prompts), prompts=prompts)
    wanted = gradient(plain_loss(network, examples, Objective(12)), lora)
    gradients = Gradients(network, lora, family.sizes, Limits())
    if together:
        gradients.audio = StepAudio(network)
        gradients.audio.prepare(prompts[0].clips[:1])
    assert_close(gradients(examples, Objective(12))[0], wanted)


@pytest.mark.parametrize("count", [1, 4], ids=["no audio", "mixed"])
def test_decoding_from_a_shared_cache_equals_recomputing(family, count):
    engine, prompts = TransformersEngine(family), list(map(family.chat, chats()[:count]))
    for prompt, group in zip(prompts, engine.sample(prompts, Sampling(completions=2, max_tokens=4)), strict=True):
        for completion in group:
            wanted = plain_logprobs(engine.network, prompt, completion.ids)[range(len(completion.ids)), completion.ids]
            np.testing.assert_allclose(completion.logprobs, wanted, rtol=0, atol=1e-4)
