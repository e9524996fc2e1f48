"""No cloud is at hand, so these files are checked against their schemas and against the jobs."""

import json
import os
import re
import shlex
from pathlib import Path

import jsonschema
import pytest
import ray.autoscaler
import yaml

from actors.compute import make_plan
from actors.monitoring import GAUGES
from jobs.cli import parse
from tests.helpers import ROOT
from trainers.settings import GdpoSettings

DEPLOY = ROOT / "deploy"
RAYJOB = yaml.safe_load((DEPLOY / "rayjob.yaml").read_text())
CRD = os.environ.get("EARWITNESS_TEST_RAYJOB_CRD")


def test_the_launcher_file_fits_rays_schema():
    schema = json.loads(Path(ray.autoscaler.__file__).with_name("ray-schema.json").read_text())
    jsonschema.validate(yaml.safe_load((DEPLOY / "cluster.yaml").read_text()), schema)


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
    packages = json.loads(re.search(r"^packages = (.*)", (ROOT / "pyproject.toml").read_text(), re.MULTILINE)[1])
    assert copied == {*packages, "pyproject.toml", "README.md", "LICENSE"}


def test_the_grafana_dashboard_draws_every_gauge_and_no_other():
    drawn = set(re.findall(r"ray_earwitness_(\w+)", (DEPLOY / "grafana.json").read_text()))
    assert drawn == {name for name, _ in GAUGES.values()}
