"""The memory plan, for the paper's step on the cards that people have."""

import re
from dataclasses import replace

import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

from actors.compute import Compute, make_plan, with_memory
from actors.vllm_options import vllm_options
from earwitness.errors import UserError
from earwitness.models.adapters import PROJECTIONS, LoraSettings
from earwitness.models.attention import TreeAttention
from earwitness.models.family import open_model
from earwitness.models.layers import Layers
from earwitness.models.lora import Lora
from earwitness.models.memory import Hardware, Limits, Workload
from earwitness.models.sizes import Sizes
from tests.helpers import CLIPS, copy_model
from tests.omni import write_qwen3_omni, write_qwen25_omni

MOSS_8B = Sizes(36, 4096, 4096, 1024, 12_288, 151_936, parameters=9_050_000_000)
PAPER = Workload(2048, 512, 8, 32, lora_rank=16, adapter_bytes=MOSS_8B.adapter(16, PROJECTIONS))


def plan_for(gigabytes, gpus=1, engines=1, learners=1, sizes=MOSS_8B, workload=PAPER, overlap=False, **compute):
    plan = make_plan(Compute(**compute), engines, learners, overlap, 16, gpus)
    return with_memory(plan, sizes, workload, gigabytes * 1e9, ["node"] * len(plan.bundles))


@pytest.mark.parametrize(("gigabytes", "shared"), [(24, True), (40, True), (48, False), (80, False), (141, False)])
def test_the_8b_recipe_fits_one_card_of_any_usual_size(gigabytes, shared):
    plan = plan_for(gigabytes)
    assert (plan.shared_weights, plan.vllm) == (shared, not shared)
    assert 18.1e9 * (2 - shared) < plan.memory.engine_peak + plan.memory.learner_peak < gigabytes * 1e9
    assert plan.memory.limits.micro_batch_tokens >= PAPER.sequence_tokens


def test_more_memory_goes_to_less_recomputing_and_larger_chunks_of_logits():
    small, large = plan_for(24).memory, plan_for(141).memory
    assert small.recomputed_layers > 30
    assert (large.recomputed_layers, large.limits.logit_rows) == (0, 2048)
    assert 0 < plan_for(40, gpus=2).memory.recomputed_layers < 30


@given(
    st.floats(1, 200), st.integers(0, 4), st.integers(1, 3), st.integers(10, 8000), st.integers(1, 4096), st.booleans()
)
def test_a_plan_fits_its_device_or_is_refused_with_need_and_supply(gigabytes, gpus, each, prompt, completion, overlap):
    workload = replace(PAPER, prompt_tokens=prompt, completion_tokens=completion)
    try:
        plan = plan_for(gigabytes, gpus, each, each, workload=workload, overlap=overlap)
    except UserError as error:
        need, supply = map(float, re.search(r"need is ([\d.]+) GB.*supply is ([\d.]+) GB", str(error)).groups())
        assert need >= supply
        return
    peaks = plan.memory.engine_peak, plan.memory.learner_peak
    held = each * sum(peaks) if not gpus else sum(peaks) if plan.shared_gpus else max(peaks)
    assert held <= Hardware(gigabytes * 1e9, gpus > 0).usable * 1.0001


def test_what_the_user_sets_is_kept_or_refused():
    plan = plan_for(80, engine_memory=0.5, micro_batch_tokens=999, gradient_checkpointing=True)
    assert (plan.memory.vllm_bytes, plan.memory.limits.micro_batch_tokens) == (40e9, 999)
    assert plan.memory.recomputed_layers == 36
    assert plan_for(80, share_weights=True).shared_weights
    assert plan_for(80, memory_gb=24).memory == plan_for(24).memory
    for settings in ({"engine": "vllm"}, {"share_weights": False}, {"gradient_checkpointing": False}):
        with pytest.raises(UserError, match="Not enough memory"):
            plan_for(24, **settings)
    with pytest.raises(UserError, match="less than the"):
        plan_for(40, learners=0, engine_memory=0.4)


def test_a_cpu_keeps_one_copy_unless_the_roles_work_at_once():
    tiny = replace(MOSS_8B, layers=1, parameters=10**6)
    assert plan_for(99, 0, sizes=tiny).shared_weights
    assert not plan_for(99, 0, sizes=tiny, overlap=True).shared_weights
    assert not plan_for(99, 0, engines=2, sizes=tiny).shared_weights
    assert plan_for(64, 0, overlap=True).shared_weights  # Two copies in float32 do not fit.


def test_vllm_decodes_with_cuda_graphs_and_traces_no_deepstack(family):
    options = vllm_options(family, plan_for(80), PAPER)
    assert not options["enforce_eager"]
    assert options["compilation_config"] == {"mode": 0, "cudagraph_mode": "FULL_DECODE_ONLY"}
    plain = vllm_options(family, plan_for(80, compile=False), PAPER)
    assert plain["enforce_eager"]
    assert "compilation_config" not in plain


def test_sizes_come_from_the_config_with_no_weights(tmp_path, network):
    model = copy_model(tmp_path)
    (model / "model.safetensors").unlink()
    sizes, held = open_model(str(model)).sizes, sum(parameter.numel() for parameter in network.parameters())
    assert sizes.parameters == pytest.approx(held, rel=0.02)
    adapter = Lora(network, LoraSettings(rank=4, targets=("k_proj", "down_proj"))).export()
    assert sizes.adapter(4, adapter.targets) == sum(weight.nbytes for weight in adapter.weights.values())


@pytest.mark.parametrize("write", [write_qwen25_omni, write_qwen3_omni])
def test_sizes_of_qwen_omni(write, tmp_path):
    family = open_model(write(tmp_path))
    network = family.load(torch.device("cpu"), torch.float32)
    assert family.sizes.parameters == pytest.approx(sum(p.numel() for p in network.parameters()), rel=0.2)


@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16])
def test_the_estimate_of_activations_is_what_a_backward_pass_keeps(family, dtype):
    network, kept = family.load(torch.device("cpu"), dtype), {}
    Lora(network, LoraSettings(rank=1))
    layers, batch = Layers(network, family.sizes), network.batch([family.prompt("Why? " * 200, CLIPS[0])])
    weights = {parameter.untyped_storage().data_ptr() for parameter in network.parameters()}

    def keep(tensor):
        kept[tensor.untyped_storage().data_ptr()] = tensor.untyped_storage()
        return tensor

    with torch.autograd.graph.saved_tensors_hooks(keep, lambda tensor: tensor):
        layers.forward(batch, Limits())
    tokens, measured = len(batch.packed.ids), sum(own.nbytes() for at, own in kept.items() if at not in weights)
    tree = TreeAttention(batch.packed, network.device)
    estimate = layers.sizes.layers * layers.sizes.layer(tokens, sum(tree.sizes) / tokens)
    assert estimate == pytest.approx(measured, rel=0.2)
