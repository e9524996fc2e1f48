import os
import subprocess
import sys

import pytest

from earwitness.data import storage
from earwitness.errors import UserError
from jobs.cli import parse
from tests.helpers import ROOT
from trainers.adqa_settings import GdpoSettings
from trainers.moments.settings import UvcomTraining

JOBS = sorted(path for path in (ROOT / "jobs").glob("*.py") if path.read_text().startswith("#!"))


def test_flags_override_a_config_which_overrides_the_defaults():
    flags = ["--config", "adqa_paper", "--skip-bad", "--sampling.top-k=7", "--lora.targets", "[q_proj]", "--check"]
    settings = parse(GdpoSettings, flags, None, defaults=["adqa_pocket.yaml"])
    assert (settings.model, settings.steps) == ("OpenMOSS-Team/MOSS-Audio-8B-Thinking", 400)
    assert (settings.engines + settings.learners, settings.optimizer.learning_rate) == (4, 7e-7)
    assert (settings.sampling.top_k, settings.lora.targets, settings.reporting.checkpoint_every) == (7, ("q_proj",), 25)
    assert settings.skip_bad is settings.check is True


@pytest.mark.parametrize(
    ("config", "message"),
    [
        ("stpes: 3", "stpes"),
        ("steps: 0", "--steps must be"),
        ("sampling: {top_p: 2}", "top_p"),
        ("seed: x", "seed"),
        ("seed: 1\nsteps:", "steps is empty"),
        ("seed: 1\nlora:", "lora is empty"),
    ],
)
def test_a_wrong_setting_is_named(tmp_path, config, message):
    (tmp_path / "config.yaml").write_text(config)
    with pytest.raises(UserError, match=message):
        parse(GdpoSettings, ["--config", str(tmp_path / "config.yaml")], None)


@pytest.mark.parametrize("job", JOBS, ids=lambda job: job.stem)
def test_a_job_is_executable_and_its_help_imports_nothing_heavy(job):
    assert os.access(job, os.X_OK)
    command = [sys.executable, "-X", "importtime", "-m", "jobs", job.stem, "--help"]
    result = subprocess.run(command, capture_output=True, text=True, check=True, cwd=ROOT)
    assert "--config" in result.stdout
    assert not {line.split()[-1] for line in result.stderr.splitlines()} & {"torch", "ray", "transformers"}


def test_an_error_is_a_message_and_no_traceback(tmp_path):
    command = [sys.executable, ROOT / "jobs/adqa_score.py", "--questions", "gone.jsonl", "--answers", "gone.csv"]
    result = subprocess.run(command, capture_output=True, text=True, cwd=tmp_path)
    assert (result.returncode, result.stderr.count("\n")) == (1, 1)
    assert "gone.jsonl" in result.stderr


def test_paths_are_absolute_and_results_never_land_in_rays_copy_of_the_working_directory(tmp_path, monkeypatch):
    copy, home = tmp_path / "runtime_resources/working_dir_files/package", tmp_path / "home"
    for path in (copy / "uploaded.jsonl", home / "model"):
        path.mkdir(parents=True)
    monkeypatch.chdir(copy)
    monkeypatch.setenv("HOME", str(home))
    flags = "--train uploaded.jsonl --model model --adapter owner/name"
    settings = parse(GdpoSettings, flags.split(), None)
    assert (settings.train, settings.model, settings.adapter) == (
        f"{copy}/uploaded.jsonl",
        f"{home}/model",
        "owner/name",
    )
    assert settings.out == f"{home}/runs/adqa_gdpo"
    assert parse(UvcomTraining, ["--features", "new"], None).features == [f"{home}/new"]


@pytest.mark.parametrize("out", ["s3://key:hunter/2@bucket/run", "https://host/run?signature=hunter2"])
def test_a_secret_in_a_uri_is_refused_and_not_shown(out):
    with pytest.raises(UserError, match=r"\*\*\*.* holds a password or a token") as caught:
        parse(GdpoSettings, ["--out", out], None)
    assert "hunter" not in str(caught.value)


def test_a_port_or_an_account_is_no_secret():
    for out in ("http://127.0.0.1:9000/run", "abfs://runs@account.example/a", "hf://datasets/a/b@main/run"):
        assert parse(GdpoSettings, ["--out", out], None).out == out


TYPED = {
    "windows": "\ufeff# My run\r\n\r\nsteps: 7\r\nout: runs\\mine\r\noptimizer:\r\n  learning_rate: 1e-4\r\n",
    "case": "Steps: 7\nOUT: runs/mine\nOptimizer: {Learning Rate: 0.0001}\n",
    "dashes": "---\nsteps: '7'\nout: ./runs/mine/\noptimizer.learning-rate: 1.0E-4\n",
    "json": '{"steps": 7, "out": "runs/mine", "optimizer": {"learning_rate": 1e-4}}',
}


@pytest.mark.parametrize("name", TYPED)
def test_a_config_as_people_type_it_gives_the_same_settings_from_a_file_or_a_uri(tmp_path, name):
    clean = parse(GdpoSettings, ["--steps=7", "--out=runs/mine", "--optimizer.learning_rate=0.0001"], None)
    for location in (f"{tmp_path}/config.yaml", "memory://configs/config.yaml"):
        storage.write_bytes(location, TYPED[name].encode())
        assert parse(GdpoSettings, ["--config", location], None) == clean


def test_no_config_runs_code(tmp_path):
    (tmp_path / "config.yaml").write_text(f"seed: !!python/object/apply:os.mkdir [{tmp_path}/ran]")
    with pytest.raises(UserError, match=r"config\.yaml is not plain YAML.*line 1"):
        parse(GdpoSettings, ["--config", str(tmp_path / "config.yaml")], None)
    assert not (tmp_path / "ran").exists()


def test_scoring_and_searching_import_no_training_library():
    light = (
        "jobs.adqa_score, jobs.moments_score, jobs.moments_find, earwitness.moments.lookup, earwitness.report.moments"
    )
    script = f"import sys, {light}, earwitness.moments.sfabd.model, earwitness.moments.uvcom.model; print(*sys.modules)"
    modules = subprocess.check_output([sys.executable, "-c", script], cwd=ROOT, text=True).split()
    assert "torch" in modules
    assert not {"deepspeed", "pyannote", "ray", "speechbrain", "vllm"} & set(modules)
