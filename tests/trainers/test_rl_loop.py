"""The RL loop in this process, on the tiny model."""

import json
import subprocess
import sys
import threading
from dataclasses import replace

import numpy as np
import pytest
import safetensors.numpy

from earwitness.errors import UserError
from earwitness.models.adapters import Adapter
from earwitness.models.engine import Sampling
from earwitness.optimizer import Optimizer
from earwitness.rl.sampler import LocalSampler
from jobs import generate
from tests.browser import open_in_browser
from tests.helpers import MODEL, ROOT, read_jsonl, write_jsonl, write_noise
from trainers.notebook import train
from trainers.settings import GdpoTrainSettings, Reporting, SftTrainSettings


@pytest.fixture(scope="module")
def rows(tmp_path_factory):
    """With one clip, none, and two over several turns. They have no id."""
    folder = tmp_path_factory.mktemp("chats")
    clips = [write_noise(folder / f"{n}.wav", 0.3 + 0.2 * n, seed=n) for n in range(3)]
    chats = [
        ([("user", "<audio>What is it?")], clips[:1], "rain"),
        ([("system", "Be brief."), ("user", "Name a pet.")], [], "a dog"),
        ([("user", "<audio>And this?"), ("assistant", "A hum."), ("user", "<audio>This <b>?")], clips[1:], "two"),
        ([("user", "<audio>Who speaks?")], clips[2:], "nobody"),
    ]
    records = [
        {"messages": [{"role": r, "content": c} for r, c in turns], "audios": own, "solution": reply, "Hard": n % 2}
        for n, (turns, own, reply) in enumerate(chats)
    ]
    return write_jsonl(folder / "rows.jsonl", records)


def settings_for(rows, out, **more):
    usual = {"steps": 6, "questions_per_step": 2, "sampling": Sampling(4, 4), "optimizer": Optimizer(1e-3)}
    usual |= {"rewards": {"own": 1}, "reporting": Reporting(checkpoint_every=2)}
    return GdpoTrainSettings(model=MODEL, train=rows, out=str(out), **usual | more)


def vowels(completions, **_):
    return [sum(map(reply[0]["content"].count, "aeiou")) for reply in completions]


def only_when_hard(completion_ids, Hard, **_):
    return [hard * sum(ids) % 7 for ids, hard in zip(completion_ids, Hard, strict=True)]


def test_an_open_ended_reward_rises_and_the_verdict_says_so(rows, tmp_path, capsys):
    settings = settings_for(rows, tmp_path, dev=rows, steps=24, questions_per_step=4, sampling=Sampling(8, 6))
    summary = train(replace(settings, optimizer=Optimizer(3e-3), rewards={"own": 1, "wer": 0.1}), {"own": vowels})
    earned = [row["reward/own"] for row in read_jsonl(tmp_path / "metrics.jsonl")[1:]]
    assert np.mean(earned[-4:]) > 1.5 * np.mean(earned[:4])
    verdict, printed = summary["rewards"]["rewards"]["own"], capsys.readouterr().out
    for stage in ("before", "after", "silence"):
        replies = read_jsonl(tmp_path / f"dev/replies_{stage}.jsonl")
        assert verdict[stage] == pytest.approx(np.mean(vowels([[{"content": row["reply"]}] for row in replies])))
    assert verdict["gain_interval"][0] < verdict["gain"] == pytest.approx(verdict["after"] - verdict["before"])
    assert verdict["gain"] > 0
    assert "3 dev rows use training clips" in printed
    page = open_in_browser(tmp_path / "report.html")
    assert "<audio>This <b>?" in page["text"]
    assert len(page["sounds"]) == 4


def test_with_no_advantage_the_run_says_that_nothing_was_learned(rows, tmp_path, capsys):
    summary = train(settings_for(rows, tmp_path, steps=2), {"own": lambda completions, **_: [1] * len(completions)})
    assert summary["steps_with_an_advantage"] == 0
    assert "No group had an advantage, so nothing was learned" in capsys.readouterr().out
    assert not any(x.any() for name, x in Adapter.load(summary["adapter"]).weights.items() if "lora_B" in name)


def test_dynamic_sampling_fills_a_step_with_groups_that_have_an_advantage_and_is_bounded(rows, tmp_path):
    train(settings_for(rows, tmp_path / "a", dynamic_sampling=True, max_rounds=8), {"own": only_when_hard})
    groups, metrics = read_jsonl(tmp_path / "a/rollouts.jsonl"), read_jsonl(tmp_path / "a/metrics.jsonl")
    assert len(groups) == 12
    assert all(any(own["advantage"] for own in group["completions"]) for group in groups)
    assert 0.3 < np.mean([row["rollout/flat_groups"] for row in metrics]) < 0.7
    flat = settings_for(rows, tmp_path / "b", dynamic_sampling=True, max_rounds=3, steps=1)
    train(flat, {"own": lambda completions, **_: [0] * len(completions)})
    assert read_jsonl(tmp_path / "b/metrics.jsonl")[0]["rollout/rounds"] == 3


def outcome(out):
    return safetensors.numpy.load_file(max(out.glob("checkpoints/step-*"))), read_jsonl(out / "rollouts.jsonl")


def test_with_overlap_each_step_has_its_fixed_version_and_a_stopped_run_resumes_to_the_same_weights(
    rows, tmp_path, monkeypatch
):
    settings = settings_for(rows, tmp_path / "calm", steps=8, overlap=True, overlap_steps=2, dynamic_sampling=True)
    submit, versions = LocalSampler.submit, []

    def watched(self, prompts, sampling, version):
        if threading.current_thread() is threading.main_thread():  # A step's first round.
            versions.append(version.name)
            if len(versions) == stop_at:
                raise KeyboardInterrupt
        return submit(self, prompts, sampling, version)

    monkeypatch.setattr(LocalSampler, "submit", watched)
    stop_at = None
    train(settings, {"own": only_when_hard})
    assert [list(dict.fromkeys(versions)).index(name) for name in versions] == [0, 0, 0, 1, 2, 3, 4, 5]
    gaps = [row["train/gap"] for row in read_jsonl(tmp_path / "calm/metrics.jsonl")]
    assert gaps[0] < 1e-4 < min(gaps[1:])

    stop_at, settings = len(versions) + 8, replace(settings, out=str(tmp_path / "stopped"))
    with pytest.raises(KeyboardInterrupt):
        train(settings, {"own": only_when_hard})
    assert max(tmp_path.glob("stopped/checkpoints/*")).name == "step-00000004.safetensors"
    train(settings, {"own": only_when_hard})
    np.testing.assert_equal(outcome(tmp_path / "stopped"), outcome(tmp_path / "calm"))


def test_a_slow_reward_does_not_keep_the_next_step_from_being_sampled(rows, tmp_path, monkeypatch):
    submit, sampled = LocalSampler.submit, threading.Semaphore(0)

    def counted(*arguments):
        pending = submit(*arguments)
        sampled.release()
        return pending

    def waits_for_both_steps(completions, trainer_state, **_):
        if trainer_state.global_step == 0:
            assert all(sampled.acquire(timeout=30) for _ in range(2))
        return vowels(completions)

    monkeypatch.setattr(LocalSampler, "submit", counted)
    settings = settings_for(rows, tmp_path, steps=2, questions_per_step=1, overlap=True)
    assert train(settings, {"own": waits_for_both_steps})["steps"] == 2


def test_sft_teaches_each_rows_reply_and_generate_gives_it_back(rows, tmp_path, capsys):
    usual = {"model": MODEL, "train": rows, "dev": rows, "out": str(tmp_path), "questions_per_step": 4}
    summary = train(SftTrainSettings(**usual, steps=40, optimizer=Optimizer(5e-3), sampling=Sampling(max_tokens=12)))
    exact = summary["rewards"]["rewards"]["exact_match"]
    assert (exact["before"], exact["after"]) == (0, 1)
    capsys.readouterr()
    clip = read_jsonl(rows)[0]["audios"][0]
    generate.main(["--model", MODEL, "--adapter", summary["adapter"], "--audio", clip, "--prompt", "What is it?"])
    assert capsys.readouterr().out == "rain\n"


def test_rows_that_cannot_be_taught_or_rewarded_are_named_before_any_weights_load(rows, tmp_path):
    records = read_jsonl(rows)
    del records[1]["solution"]
    records[3]["solution"] = "word " * 600
    broken = write_jsonl(tmp_path / "broken.jsonl", records)
    with pytest.raises(UserError, match=r"(?s)line 2: there is no reply to learn.*line 4: its reply takes \d+ tokens"):
        train(SftTrainSettings(model=MODEL, train=broken, out=str(tmp_path / "sft")))
    with pytest.raises(UserError, match=r"line 2.*: the reward wer needs a reference"):
        train(settings_for(broken, tmp_path / "rl", rewards={"wer": 1}))


def test_a_changed_reward_function_is_not_given_the_old_result(rows, tmp_path):
    train(settings_for(rows, tmp_path, steps=1), {"own": vowels})
    with pytest.raises(UserError, match="functions: its content was"):
        train(settings_for(rows, tmp_path, steps=1), {"own": only_when_hard})


def test_the_loop_needs_no_ray_and_no_deepspeed(rows, tmp_path):
    code = f"""import sys
sys.modules.update(ray=None, deepspeed=None)
from earwitness.models.engine import Sampling
from trainers.notebook import train
from trainers.settings import GdpoTrainSettings
train(GdpoTrainSettings(model={MODEL!r}, train={rows!r}, out={str(tmp_path)!r}, steps=1, sampling=Sampling(2, 2)))"""
    subprocess.run([sys.executable, "-c", code], cwd=ROOT, check=True)
    assert json.loads((tmp_path / "summary.json").read_text())["steps"] == 1
