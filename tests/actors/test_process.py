import gc
import json
import os
import subprocess
import sys

import pytest
import ray

from actors.process import OPENMP, OWN_PROCESS, environment
from tests.helpers import ROOT

VARIABLES = (*OPENMP, "RAY_IGNORE_UNHANDLED_ERRORS", "USE_HUB_KERNELS")
PREPARED = [100_000, *OPENMP.values(), "1", "NO"]


def state_after(code, **variables):
    """The collector's threshold and `VARIABLES`, in a new process."""
    script = f"import gc, json, os\ngc.set_threshold(123)\n{code}\n"
    script += f"print(json.dumps([gc.get_threshold()[0], *map(os.environ.get, {VARIABLES})]))"
    clean = {name: value for name, value in os.environ.items() if name not in VARIABLES}
    return json.loads(subprocess.check_output([sys.executable, "-c", script], cwd=ROOT, env=clean | variables))


def test_importing_us_leaves_a_program_as_it_is():
    modules = "actors.cluster, actors.pool, earwitness, jobs.cli, jobs.uvcom_train, trainers, tune_spaces.sfa"
    assert state_after(f"import {modules}") == [123, None, None, None, None]


def test_an_actor_is_prepared_by_its_first_import_and_keeps_its_nodes_own_policy():
    assert state_after("import actors", **OWN_PROCESS) == PREPARED
    assert state_after("import actors", **OWN_PROCESS, OMP_WAIT_POLICY="ACTIVE")[1:3] == ["ACTIVE", None]


def test_a_job_is_prepared_before_it_imports_torch():
    code = "import sys, jobs.cli\njobs.cli.launch(lambda _: None, [])\nassert 'torch' not in sys.modules"
    assert state_after(code) == PREPARED


def test_the_workers_of_our_cluster_are_prepared(cluster):
    def state():
        import actors  # noqa: F401

        return [gc.get_threshold()[0], *map(os.environ.get, VARIABLES)]

    threshold, policy, _, *rest = ray.get(ray.remote(num_cpus=0)(state).remote(), timeout=120)
    assert [threshold, policy, *rest] == [100_000, "PASSIVE", "1", "NO"]


def test_an_environment_ends_with_its_block_even_on_an_error(monkeypatch):
    monkeypatch.setenv("EARWITNESS_OLD", "old")
    before = dict(os.environ)

    def fail():
        with environment({"EARWITNESS_OLD": "new", "EARWITNESS_NEW": "new"}):
            os.environ["EARWITNESS_LATER"] = "new"
            raise KeyError(os.environ["EARWITNESS_OLD"] + os.environ["EARWITNESS_NEW"])

    with pytest.raises(KeyError, match="newnew"):
        fail()
    assert dict(os.environ) == before
