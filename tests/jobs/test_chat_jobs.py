"""gdpo_train and generate on the shared cluster."""

import json

import pytest

from earwitness.errors import UserError
from jobs import gdpo_train, generate
from jobs.cli import parse
from tests.helpers import MODEL, ON_CPU, SHARED, assert_close, needs_shared, read_jsonl, write_jsonl, write_noise
from trainers.notebook import train
from trainers.settings import GdpoTrainSettings

pytestmark = pytest.mark.usefixtures("cluster")
REWARDS = """
async def digit(completions, digit, **_):
    return [reply[0]["content"].count(wanted[0]) for reply, wanted in zip(completions, digit)]


def sound(completions, sound, **_):
    return [reply[0]["content"].count(wanted[1]) for reply, wanted in zip(completions, sound)]
"""


def flags_for(folder, rows):
    (folder / "own.py").write_text(REWARDS)
    rewards = json.dumps({f"{folder}/own.py:digit": 1, f"{folder}/own.py:sound": 1, "cer": 0.5})
    flags = f"""--model {MODEL} --train {rows} --steps 3 --questions_per_step 3 --sampling.completions 4
        --sampling.max_tokens 6 --optimizer.learning_rate 1e-3 --objective dapo --compute.device cpu"""
    return [*flags.split(), "--rewards", rewards]


def test_a_cluster_and_a_notebook_train_alike_and_generate_gives_the_verdicts_replies(tmp_path):
    clips = [write_noise(tmp_path / f"{n}.wav", 0.5 + n, seed=n) for n in range(2)]
    records = [
        {"prompt": f"{'<audio>' * n}What?", "audios": clips[:n], "solution": "a dog", "digit": "two", "sound": "rain"}
        for n in range(3)
    ]
    rows = write_jsonl(tmp_path / "rows.jsonl", records)
    flags = [*flags_for(tmp_path, rows), "--dev", rows]
    gdpo_train.main([*flags, *ON_CPU, "--out", str(tmp_path / "job")])
    train(parse(GdpoTrainSettings, [*flags, "--out", str(tmp_path / "here")], None))
    job, here = (read_jsonl(tmp_path / f"{name}/metrics.jsonl")[1:] for name in ("job", "here"))
    for name in ("train/grad_norm", "reward/total"):
        assert_close([row[name] for row in job], [row[name] for row in here], 1e-3)

    flags = f"--model {MODEL} --adapter {tmp_path}/job/adapter --data {rows} --out {tmp_path}/replies --max_tokens 6"
    generate.main([*flags.split(), *ON_CPU])
    replies, judged = (read_jsonl(tmp_path / name) for name in ("replies/replies.jsonl", "job/dev/replies_after.jsonl"))
    assert [(row["id"], row["reply"]) for row in replies] == [(row["id"], row["reply"]) for row in judged]
    write_noise(clips[0], 0.5, seed=9)
    with pytest.raises(UserError, match="data: its content was"):
        generate.main([*flags.split(), *ON_CPU])


@needs_shared
def test_rewards_read_the_columns_of_the_shared_descriptions(tmp_path):
    flags = [*flags_for(tmp_path, SHARED / "questions/describe_dev.jsonl"), "--out", str(tmp_path / "run")]
    assert train(parse(GdpoTrainSettings, flags, None))["steps_with_an_advantage"] == 3
