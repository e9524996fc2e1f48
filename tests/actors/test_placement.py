import os
import time

import pytest
import ray

from actors.compute import Compute, make_plan
from actors.placement import reserve
from earwitness.errors import UserError
from tests.helpers import PATIENT


@ray.remote
class Probe:
    def gpus(self):
        return os.environ["CUDA_VISIBLE_DEVICES"]


def test_defaults_follow_the_hardware():
    laptop, node = make_plan(Compute(), 1, 2, False, 2, 0), make_plan(Compute(), 2, 2, True, 32, 4)
    assert (laptop.device, laptop.dtype, laptop.vllm) == ("cpu", "float32", False)
    assert sum(bundle["CPU"] for bundle in laptop.bundles) <= 1
    assert (node.device, node.dtype, node.vllm, node.shared_gpus) == ("cuda", "bfloat16", True, False)
    assert make_plan(Compute(), 1, 1, False, 8, 1).shared_gpus
    assert [b["GPU"] for b in make_plan(Compute(tensor_parallel=2), 1, 2, False, 8, 4).bundles] == [2, 1, 1]


@pytest.mark.parametrize(("each", "shared"), [(1, False), (2, True)])
def test_no_two_learners_get_one_gpu_and_engines_share_only_when_they_must(cluster, each, shared):
    plan = make_plan(Compute(), each, each, False, 2, 2)
    with reserve(plan.bundles, "The test's probes", PATIENT) as reservation:
        probes = [Probe.options(**reservation.options(slot)).remote() for slot in plan.engines + plan.learners]
        seen = ray.get([probe.gpus.remote() for probe in probes])
    assert len(set(seen[each:])) == each
    assert (seen[:each] == seen[each:]) == shared


def test_what_cannot_be_had_is_an_error_with_need_and_supply(cluster):
    plan, started = make_plan(Compute(), 1, 8, False, 2, 2), time.monotonic()
    with pytest.raises(UserError, match=r"need 4 CPUs and 8 GPUs\. The cluster has 2 CPUs and 2 GPUs"):
        reserve(plan.bundles, "They", Compute(wait_seconds=0.5)).__enter__()
    assert time.monotonic() - started < 60
