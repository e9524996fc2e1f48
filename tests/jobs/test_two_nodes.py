"""Jobs on a cluster of two nodes that loses one, with their results on an S3 server."""

import json
import re
import secrets
import shutil
import subprocess
import sys
import urllib.request
from pathlib import Path

import numpy as np
import pytest
import s3fs
import safetensors.numpy
from moto.server import ThreadedMotoServer

from actors.cluster import LOOPBACK
from actors.monitoring import GAUGES
from tests.faults import gdpo_flags, uvcom_flags
from tests.helpers import ROOT
from tests.processes import Job, guarded

SECRETS = {name: secrets.token_hex(20) for name in ("AWS_SECRET_ACCESS_KEY", "HF_TOKEN", "RAY_AUTH_TOKEN")}
PACKAGES = ("actors", "configs", "earwitness", "jobs", "trainers", "tune_spaces")


class Site:
    """The cluster, the store, and the environment of their users."""

    def __init__(self, folder, endpoint):
        self.folder, self.store = (
            folder,
            s3fs.S3FileSystem(key="k", secret="s", endpoint_url=endpoint, use_listings_cache=False),
        )
        self.store.mkdir("bucket")
        access = {"AWS_ACCESS_KEY_ID": "k", "AWS_ENDPOINT_URL": endpoint, "AWS_EC2_METADATA_DISABLED": "true"}
        self.environment = guarded(folder) | LOOPBACK | SECRETS | access
        self.environment["PATH"] = f"{Path(sys.executable).parent}:{self.environment['PATH']}"
        pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "text": True}
        self.nodes = subprocess.Popen([sys.executable, "-m", "tests.nodes"], cwd=folder, env=self.environment, **pipes)

    def order(self, what, seats=0):
        print(json.dumps([what, seats]), file=self.nodes.stdin, flush=True)
        self.facts = json.loads(
            next(line for line in self.nodes.stdout if line.startswith("facts")).removeprefix("facts")
        )

    def job(self, name, flags):
        return Job.of(
            name, flags, self.folder / f"{name}.log", self.environment | {"RAY_ADDRESS": self.facts["address"]}
        )

    def checkpoints(self, run):
        return self.store.find(f"bucket/{run}/checkpoints")

    def steps(self, run):
        return [json.loads(line)["step"] for line in self.store.cat(f"bucket/{run}/metrics.jsonl").splitlines()]

    def get(self, url):
        request = urllib.request.Request(
            f"http://{url}", headers={"Authorization": f"Bearer {SECRETS['RAY_AUTH_TOKEN']}"}
        )
        with urllib.request.build_opener(urllib.request.ProxyHandler({})).open(request, timeout=30) as response:
            return response.read().decode()

    def listed(self, kind):
        return json.loads(self.get(f"{self.facts['dashboard']}/api/v0/{kind}?limit=1000"))["data"]["result"]["result"]

    def nodes_of(self, kind):
        actors = self.listed("actors")
        return {
            actor["node_id"] for actor in actors if actor["state"] == "ALIVE" and re.match(kind, actor["class_name"])
        }

    def gauges(self):
        pages = (self.get(f"127.0.0.1:{port}/metrics") for port in self.facts["metrics"])
        return {found[1]: found[0] for page in pages for found in re.finditer(r"(?m)^ray_earwitness_(\w+)\{.*", page)}

    def assert_private(self):
        logs = [*self.folder.glob("*.log"), *Path(self.facts["session"], "logs").rglob("*.*")]
        files = {path: path.read_bytes() for path in logs if path.is_file()} | self.store.cat(self.store.find("bucket"))
        assert not [
            (path, name) for path in files for name, secret in SECRETS.items() if secret.encode() in files[path]
        ]
        assert not (self.folder / "guard.log").exists(), (self.folder / "guard.log").read_text()


@pytest.fixture(scope="module")
def site(tmp_path_factory):
    server = ThreadedMotoServer("127.0.0.1", 0, verbose=False)
    server.start()
    site = Site(tmp_path_factory.mktemp("site"), "http://{}:{}".format(*server.get_host_and_port()))
    yield site
    site.nodes.communicate(timeout=60)
    server.stop()


def checkout_with_data(folder):
    for name in PACKAGES:
        shutil.copytree(ROOT / name, folder / name)
    shutil.copy(ROOT / ".gitignore", folder)
    for name in (
        "data/train.wav",
        "runs/old/checkpoints/step-1.safetensors",
        ".venv/lib/torch.so",
        ".git/objects/pack",
    ):
        (folder / name).parent.mkdir(parents=True)
        with (folder / name).open("wb") as file:
            file.truncate(600 << 20)
    return folder


def test_submitted_gdpo_is_watched_outlives_its_node_and_resumes_on_fewer_learners(site, tmp_path):
    site.order("spread", seats=2)
    flags = [*gdpo_flags(tmp_path, 48, 2), "--out", "s3://bucket/gdpo"]
    submit = ["ray", "job", "submit", f"--address=http://{site.facts['dashboard']}", "--working-dir", ".", "--"]
    command, checkout = [*submit, "python", "jobs/adqa_gdpo.py", *flags], checkout_with_data(tmp_path / "checkout")
    with Job(command, site.folder / "submit.log", site.environment, checkout) as job:
        job.until(lambda: len(site.checkpoints("gdpo")) > 1, every=0.5)
        job.until(lambda: site.gauges().keys() == {name for name, _ in GAUGES.values()}, every=0.5)
        assert 'run="s3://bucket/gdpo"' in site.gauges()["flat_groups"]
        assert len(site.nodes_of("Engine|Learner")) == 2
        assert {"engine.roll_out", "learner.update"} <= {task["name"] for task in site.listed("tasks")}
        before = site.checkpoints("gdpo")[-1]
        site.order("lose")
        job.ends_with(1)
    assert "1 engine(s) and 2 learner(s) need 0.75 CPUs" in job.output
    uploaded = Path(site.facts["session"], "runtime_resources/working_dir_files").rglob("*")
    assert 0 < sum(path.stat().st_size for path in uploaded) < 10 << 20

    last = site.checkpoints("gdpo")[-1]
    assert last >= before
    assert safetensors.numpy.load(site.store.cat(last))
    with site.job("adqa_gdpo", [*flags, "--learners", "1"]) as job:
        job.ends_with(0)
    assert f"Resuming after step {int(re.search(r'[0-9]{8}', last)[0])}." in job.output
    assert site.steps("gdpo") == list(range(49))
    assert site.store.exists("bucket/gdpo/adapter/adapter_model.safetensors")
    site.order("release")
    site.assert_private()


def test_retrieval_goes_on_by_itself_on_the_node_that_is_left(site, tmp_path):
    site.order("spread", seats=1)
    flags = [*uvcom_flags(tmp_path, 20, 2), "--out", "s3://bucket/uvcom", "--compute.wait_seconds", "30"]
    with site.job("uvcom_train", flags) as job:
        job.until(lambda: len(site.checkpoints("uvcom")) > 1, every=0.2)
        assert len(site.nodes_of("RayTrainWorker")) == 2
        early = site.store.cat("bucket/uvcom/metrics.jsonl").splitlines()[:2]
        site.order("lose")
        site.order("release")
        job.ends_with(0)
    assert "Starting again from the last checkpoint" in job.output
    assert site.store.cat("bucket/uvcom/metrics.jsonl").splitlines()[:2] == early  # With their times: not done again.
    assert site.steps("uvcom") == list(range(1, 21))
    assert all(
        np.isfinite(x).all()
        for x in safetensors.numpy.load(site.store.cat("bucket/uvcom/model/model.safetensors")).values()
    )
    site.assert_private()
