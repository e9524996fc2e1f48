import os
import subprocess
import sys
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing, contextmanager
from dataclasses import replace
from types import SimpleNamespace

import pytest
import ray

from actors.compute import Devices, Slot
from actors.placement import reserve
from actors.pool import Hosted, Pool
from actors.recovery import Lost
from actors.sampler import RaySampler
from earwitness.errors import UserError, require
from tests.helpers import ROOT

pytestmark = pytest.mark.usefixtures("cluster")


def build_host():
    return SimpleNamespace(engine=Echo())


class Echo:
    """An engine whose prompts are words. It answers each with the batch that it came in."""

    def sample(self, prompts, sampling, version):
        require("bad" not in prompts, "That prompt is bad.")
        if "die" in prompts:
            os._exit(1)
        time.sleep(600 * ("hang" in prompts))
        return [list(prompts) for _ in prompts]


@contextmanager
def hosted_sampler(count):
    slots = [Slot(bundle, 0, 1) for bundle in range(count)]
    with (
        reserve([{"CPU": 0.25}] * count, "The test's actors", Devices("cpu", 30)) as reservation,
        closing(Hosted("engine", Pool("learner", [build_host] * count, reservation, slots), slots)) as pool,
    ):
        yield RaySampler(pool)


def test_prompts_are_spread_in_order_and_failures_reach_the_thread_that_waits():
    with hosted_sampler(2) as sampler, ThreadPoolExecutor(1) as thread:

        def result(*prompts):
            return thread.submit(sampler.submit(prompts, None, None).result).result()

        assert result("a", "b", "c") == [["a", "b"], ["a", "b"], ["c"]]
        assert (result("a"), result(), sampler.metrics()) == ([["a"]], [], {})
        with pytest.raises(UserError) as raised:
            result("hang", "bad")
        assert (type(raised.value), str(raised.value)) == (UserError, "That prompt is bad.")
        with pytest.raises(Lost, match="One engine died"):
            result("a", "die")
        sampler.pool.reservation = replace(sampler.pool.reservation, devices=Devices(stall_minutes=0.01))
        with pytest.raises(Lost, match=r"One engine gave no answer in 0\.01 minutes"):
            result("a")


def test_ray_can_shut_down_while_a_thread_waits():
    script = """from concurrent.futures import ThreadPoolExecutor
from actors.cluster import connect
from tests.actors.test_sampler import hosted_sampler, ray
thread = ThreadPoolExecutor(1)
with connect(), hosted_sampler(1) as sampler:
    waiting = thread.submit(sampler.submit(["hang"], None, None).result)
late = thread.submit(sampler.submit, ["a"], None, None)
print(type(waiting.exception()).__name__, type(late.exception()).__name__, ray.is_initialized())"""
    environment = os.environ | {"RAY_ADDRESS": ray.get_runtime_context().gcs_address}
    output = subprocess.check_output([sys.executable, "-c", script], cwd=ROOT, env=environment, text=True, timeout=120)
    assert output.split()[-3:] == ["Lost", "Lost", "False"]
