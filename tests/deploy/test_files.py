"""No cloud is at hand, so these files are checked against their schemas and against the jobs."""

import json
import os
import re
import shlex
import subprocess
import sys
from pathlib import Path

import jsonschema
import pytest
import ray.autoscaler
import yaml
from ray.autoscaler._private import util

from actors.cluster import NICENESS
from actors.compute import make_plan
from actors.monitoring import GAUGES
from actors.process import OPENMP
from jobs.cli import parse
from tests.helpers import ROOT
from trainers.adqa_settings import GdpoSettings

DEPLOY = ROOT / "deploy"
RAYJOB = yaml.safe_load((DEPLOY / "rayjob.yaml").read_text())
CRD = os.environ.get("EARWITNESS_TEST_RAYJOB_CRD")


def test_the_launcher_file_fits_rays_schema():
    schema = json.loads(Path(ray.autoscaler.__file__).with_name("ray-schema.json").read_text())
    jsonschema.validate(yaml.safe_load((DEPLOY / "cluster.yaml").read_text()), schema)


@pytest.fixture
def launcher():
    """The file with Ray's defaults filled in, as `ray up` has it before it calls the cloud."""
    return util.prepare_config(yaml.safe_load((DEPLOY / "cluster.yaml").read_text()))


def test_docker_gets_rays_token_once(launcher):
    """In a process of its own, since Ray keeps the first token that it reads."""
    script = """import json, sys
from ray.autoscaler._private import commands, docker
config = json.load(sys.stdin)
commands._add_auth_token_file_mount(config, keep_cluster_auth_token=False)
print(docker.docker_start_cmds("ubuntu", "image", config["file_mounts"], "name", [], "name", "/root", "docker"))"""
    environment = os.environ | {"RAY_AUTH_TOKEN": "0" * 64}
    command = subprocess.check_output(
        [sys.executable, "-c", script], input=json.dumps(launcher), env=environment, text=True
    )
    assert re.findall(r"-v \S+:(\S+)", command) == ["/root/.ray/auth_token"]


def test_nodes_name_their_machine_image_and_install_nothing_over_ours(launcher):
    assert {node["node_config"]["ImageId"] for node in launcher["available_node_types"].values()} == {"YOUR_AMI"}
    assert launcher["head_setup_commands"] == launcher["worker_setup_commands"] == []
    assert (DEPLOY / "Dockerfile").read_text().count("--extra aws") == 2  # It brings the autoscaler's boto3.


def test_every_ray_start_has_the_variables_of_our_own_cluster(launcher):
    for role in ("head", "worker"):
        words = shlex.split(launcher[f"{role}_start_ray_commands"][-1].partition(";")[2])
        assert dict(word.split("=") for word in words[: words.index("ray")]) == NICENESS | OPENMP
    cluster = RAYJOB["spec"]["rayClusterSpec"]
    for group in (cluster["headGroupSpec"], *cluster["workerGroupSpecs"]):
        (container,) = group["template"]["spec"]["containers"]
        assert {variable["name"]: variable["value"] for variable in container["env"]} == NICENESS | OPENMP


def closed(schema):
    """Kubernetes refuses unknown fields, which JSON Schema allows."""
    if not isinstance(schema, dict):
        return schema
    return {key: closed(value) for key, value in schema.items()} | (
        {"additionalProperties": False} if "properties" in schema and schema.get("type") == "object" else {}
    )


@pytest.mark.skipif(not CRD, reason="needs EARWITNESS_TEST_RAYJOB_CRD, the path of KubeRay's ray.io_rayjobs.yaml")
def test_the_rayjob_fits_kuberays_schema():
    versions = yaml.load(Path(CRD).read_text(), yaml.CSafeLoader)["spec"]["versions"]
    schema = closed(next(version for version in versions if version["name"] == "v1")["schema"]["openAPIV3Schema"])
    jsonschema.validate(RAYJOB, schema)
    with pytest.raises(jsonschema.ValidationError):
        jsonschema.validate(RAYJOB | {"spec": RAYJOB["spec"] | {"backofLimit": 1}}, schema)


def test_the_rayjob_asks_for_what_its_command_needs_on_the_ray_that_we_pin():
    _, job, *flags = shlex.split(RAYJOB["spec"]["entrypoint"])
    assert job == "jobs/adqa_gdpo.py"
    settings, cluster = parse(GdpoSettings, flags, None), RAYJOB["spec"]["rayClusterSpec"]
    limits = cluster["workerGroupSpecs"][0]["template"]["spec"]["containers"][0]["resources"]["limits"]
    plan = make_plan(settings.compute, settings.engines, settings.learners, True, 32, 4)
    assert sum(bundle["GPU"] for bundle in plan.bundles) == int(limits["nvidia.com/gpu"])
    assert cluster["rayVersion"].split(".")[:2] == ray.__version__.split(".")[:2]


def test_the_image_copies_every_package_and_nothing_that_the_build_ignores():
    lines = (DEPLOY / "Dockerfile").read_text().splitlines()
    copied = {name for line in lines if line.startswith("COPY") for name in line.split()[1:-1]}
    assert copied == set(re.findall(r"^!(.*)", (ROOT / ".dockerignore").read_text(), re.MULTILINE))
    packages = json.loads(re.search(r"^only-include = (.*)", (ROOT / "pyproject.toml").read_text(), re.MULTILINE)[1])
    assert copied == {*packages, "pyproject.toml", "README.md", "LICENSE"}


def test_the_grafana_dashboard_draws_every_gauge_and_no_other():
    drawn = set(re.findall(r"ray_earwitness_(\w+)", (DEPLOY / "grafana.json").read_text()))
    assert drawn == {name for name, _ in GAUGES.values()}
