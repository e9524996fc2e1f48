"""The private parts of other packages that we use. If one of these fails after an upgrade, read their new source."""

import importlib.util
import inspect
import tomllib
from pathlib import Path

import pytest
import ray.train
import torch
from packaging.requirements import Requirement
from ray._common.usage import usage_lib
from ray._private import ray_constants, services

from actors.ray_internals import keep_on_loopback, trainer_class
from earwitness.moments.encoders.base import load_text_model
from tests.helpers import ROOT


def source(package, file):
    return Path(importlib.util.find_spec(package).origin).parent.joinpath(file).read_text()


def test_ray_takes_its_address_from_the_constant_that_we_set(monkeypatch):
    """The source comes first: without that branch, the call below would look for a route to the internet."""
    assert "if not ray_constants.ENABLE_RAY_CLUSTER:" in inspect.getsource(services.get_node_ip_address)
    assert ray_constants.ENABLE_RAY_CLUSTERS_ENV_VAR == "RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER"
    monkeypatch.setattr(ray_constants, "ENABLE_RAY_CLUSTER", True)
    keep_on_loopback()
    assert ray_constants.ENABLE_RAY_CLUSTER is False
    assert ray.util.get_node_ip_address() in ("127.0.0.1", "::1")


def test_ray_asks_a_cloud_who_it_is_only_if_its_bootstrap_file_is_missing():
    function = inspect.getsource(usage_lib.get_cluster_config_to_report)
    with_file, _, without_file = function.partition("except FileNotFoundError:")
    call = "get_cloud_from_metadata_requests()"
    assert call not in with_file
    assert without_file.count(call) == inspect.getsource(usage_lib).count(call) - 1 > 0  # One is its definition.
    assert "~/ray_bootstrap_config.yaml" in source("ray", "dashboard/modules/usage_stats/usage_stats_head.py")


def test_our_trainer_has_all_of_trains_callbacks_but_the_cleaner(cluster, tmp_path):
    trainer = trainer_class()(lambda: None, run_config=ray.train.RunConfig(name="run", storage_path=str(tmp_path)))
    base = type(trainer).__base__
    ours, theirs = (
        {type(x).__name__ for x in kind._create_default_callbacks(trainer)} for kind in (type(trainer), base)
    )
    assert theirs - ours == {"PlacementGroupCleanerCallback"}
    assert "self._create_default_callbacks()" in inspect.getsource(base.fit)


def test_deepspeed_builds_its_shared_memory_op_only_if_the_table_that_we_edit_allows():
    assert "deepspeed.ops.__compatible_ops__.get(builder.NAME, False)" in source("deepspeed", "comm/torch.py")
    assert 'NAME = "deepspeed_shm_comm"' in source("deepspeed", "ops/op_builder/cpu/comm.py")


@pytest.mark.skipif(not torch.backends.mkldnn.is_available(), reason="this build of torch has no oneDNN")
def test_torch_has_onednns_product():
    x, weight, bias = torch.ones(2, 3), torch.ones(4, 3), torch.arange(4.0)
    assert torch.ops.mkldnn._linear_pointwise(x, weight, bias, "none", [], "").tolist() == [[3, 4, 5, 6]] * 2


def test_torch_adds_lists_of_tensors_in_place():
    sums = [torch.ones(2), torch.ones(1)]
    torch._foreach_add_(sums, (torch.ones(2), torch.zeros(1)))
    assert [x.tolist() for x in sums] == [[2, 2], [1]]


def test_a_model_that_we_load_takes_no_kernels_from_the_hub(text_model, monkeypatch):
    monkeypatch.delenv("USE_HUB_KERNELS", raising=False)
    assert load_text_model(text_model)[1].use_kernels is False


def test_pip_sees_an_upper_bound_on_each():
    project = tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]
    wanted = map(Requirement, project["dependencies"] + project["optional-dependencies"]["vllm"])
    bounded = {each.name for each in wanted if any(bound.operator == "<" for bound in each.specifier)}
    assert bounded >= {"deepspeed", "peft", "ray", "torch", "transformers", "vllm"}
