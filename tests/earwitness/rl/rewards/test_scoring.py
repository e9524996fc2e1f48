import asyncio
import subprocess
import sys
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from pathlib import Path

import numpy as np
import pytest
import torch

from earwitness.errors import UserError
from earwitness.rl.rewards import Rewards, RewardSettings, TrainerState
from tests.rollouts import replies, row

GROUPS = [replies(row(1, "one", digit=1), "a", "bb"), replies(row(2, "two", Sound="dog"), "ccc", "dddd")]


def rewards_of(*functions, **settings):
    named = {f"r{number}": function for number, function in enumerate(functions)}
    return Rewards(dict.fromkeys(named, 1), RewardSettings(**settings), named)


def lengths(completions, **kwargs):
    return [len(completion[0]["content"]) for completion in completions]


async def lengths_later(completions):
    return await asyncio.to_thread(lengths, completions)


class Lengths:
    async def __call__(self, completion_ids, unit=1):
        return [len(ids) * unit for ids in completion_ids]


@pytest.mark.parametrize(
    "function",
    [
        lengths,
        lengths_later,
        Lengths(),
        partial(Lengths(), unit=1),
        lambda **kwargs: lengths(**kwargs),
        lambda completions, /: np.array(lengths(completions)),
        lambda prompts, completions: torch.tensor(lengths(completions)),
        lambda completions: map(torch.tensor, lengths(completions)),
        lambda rollout: len(rollout.text),
        lambda rollout, unit=1, **kwargs: np.float32(len(rollout.text)),
    ],
)
def test_each_kind_of_function_earns_the_same(function):
    assert rewards_of(function)(GROUPS)[..., 0].tolist() == [[1, 2], [3, 4]]


def test_a_batch_function_gets_what_trl_passes():
    calls = []

    def spy(log_metric, log_extra, **kwargs):
        log_metric("name", 1.0)
        log_extra("name", [1, 2])
        calls.append(kwargs)
        return [0, 0]

    rewards = rewards_of(spy)
    rewards.check("train.jsonl", [group[0].sample for group in GROUPS])
    rewards(GROUPS[:1], TrainerState(3, 10))
    chat = [{"role": "user", "content": "What is said?"}]
    assert calls == [
        {
            "prompts": [chat, chat],
            "completions": [[{"role": "assistant", "content": text}] for text in ("a", "bb")],
            "completion_ids": [[97], [98, 98]],
            "messages": [chat, chat],
            "audios": [[], []],
            "solution": ["one", "one"],
            "digit": [1, 1],
            "Sound": [None, None],
            "trainer_state": TrainerState(3, 10),
        }
    ]


def test_a_call_can_hold_the_whole_step():
    def count(completions):
        return [len(completions)] * len(completions)

    assert [rewards_of(count, groups_per_call=size)(GROUPS).mean() for size in (1, 2, 0)] == [2, 4, 4]


def test_none_does_not_apply_and_counts_in_no_mean():
    functions = {"digit": lambda completions, digit: digit, "never": lambda completions: [None] * 2, "wer": lengths}
    rewards = Rewards({"digit": 2, "never": 1, "wer": 0.5}, functions=functions)
    values = rewards(GROUPS)
    assert list(rewards.means(values).items()) == [("total", 2.25), ("digit", 1), ("wer", 2.5)]
    assert rewards.by_name(values[1, 0]) == {"digit": None, "never": None, "wer": 3}


def test_no_rewards_give_an_empty_axis():
    values = Rewards({})(GROUPS)
    assert (values.shape, Rewards({}).means(values)) == ((2, 2, 0), {"total": 0})


def test_functions_of_one_argument_run_in_order_on_one_view_of_each_rollout():
    seen, viewed = [], []

    def note(name, text):
        seen.append((name + text, threading.get_ident()))
        return 0

    functions = {name: partial(note, name) for name in "xy"}
    Rewards({"x": 1, "y": 1}, functions=functions, as_single=lambda r: viewed.append(r.text) or r.text[0])(GROUPS)
    assert [call for call, _ in seen] == ["xa", "ya", "xb", "yb", "xc", "yc", "xd", "yd"]
    assert (len({thread for _, thread in seen}), len(viewed)) == (1, 4)


def test_calls_run_at_once_across_groups_rewards_and_callers_up_to_the_bound():
    running, counts, together = set(), [], threading.Barrier(1)

    def meet(completions):
        running.add(threading.get_ident())
        counts.append(len(running))
        together.wait(20)
        running.remove(threading.get_ident())
        return lengths(completions)

    async def meet_later(completions):
        return await asyncio.to_thread(meet, completions)

    rewards = rewards_of(meet, meet_later, threads=8)
    wanted, together = rewards(GROUPS), threading.Barrier(8)
    with ThreadPoolExecutor(4) as callers:
        assert all((values == wanted).all() for values in callers.map(rewards, [GROUPS] * 4))
    assert max(counts) == 8


def test_a_reward_that_loads_on_first_use_loads_once():
    loaded = []

    def lazy(completions):
        if not loaded:
            time.sleep(0.05)
            loaded.append("model")
        return lengths(completions)

    rewards_of(lazy)(GROUPS * 4)
    assert loaded == ["model"]


@pytest.mark.parametrize(
    ("wrong", "said"),
    [
        (lambda: [1], "a list of 1"),
        (lambda: 1.0, "gave 1.0"),
        (lambda: None, "gave None"),
        (lambda: [1, float("nan")], "gave nan .* 'dddd'"),
        (lambda: ["1", 1], "gave '1' .* 'ccc'"),
        (lambda: 1 / 0, r"ZeroDivisionError.*test_scoring\.py:\d+"),
        (sys.exit, "SystemExit"),
    ],
)
@pytest.mark.parametrize("awaited", [False, True])
def test_a_failure_names_the_reward_and_the_row(wrong, said, awaited):
    def reward(completions, solution):
        return wrong() if solution[0] == "two" else [0, 0]

    async def later(completions, solution):
        return reward(completions, solution)

    with pytest.raises(UserError, match=said) as caught:
        rewards_of(lengths, later if awaited else reward, timeout=20)(GROUPS)
    assert "The reward r1 " in str(caught.value)
    assert "line 2 with the id q2" in str(caught.value)


@pytest.mark.parametrize("value", [None, float("inf"), "1"])
def test_a_function_of_one_argument_must_give_a_number(value):
    with pytest.raises(UserError, match=r"r0 gave .* q1"):
        rewards_of(lambda rollout: value)(GROUPS)


HANGS = """
import asyncio, sys, time
from earwitness.errors import UserError
from earwitness.rl.rewards import Rewards, RewardSettings
from tests.rollouts import replies, row

async def awaited(completions):
    await asyncio.to_thread(time.sleep, 1000)

functions = {"single": lambda _: time.sleep(1000), "batch": lambda completions: time.sleep(1000), "awaited": awaited}
for name in functions:
    rewards = Rewards({name: 1}, RewardSettings(threads=1, timeout=0.2), functions)
    for number in (7, 8):
        try:
            rewards([replies(row(number), "a")])
        except UserError as error:
            print(str(error).partition(" in ")[0])
print(*{"torch", "requests", "sacrebleu"} & set(sys.modules), end="")
"""


def test_a_hung_reward_is_named_and_lets_the_process_end():
    root = Path(__file__).parents[4]
    done = subprocess.run([sys.executable, "-c", HANGS], cwd=root, capture_output=True, text=True, timeout=120)
    named = [f"The reward {name} did not finish line 7 with the id q7" for name in ("single", "batch", "awaited")]
    assert done.stdout.splitlines() == [line for line in named for _ in range(2)], done.stderr


def test_the_check_names_a_parameter_that_no_column_supplies():
    rewards = rewards_of(lambda completions, digit, sound, optional=None, **kwargs: [])
    with pytest.raises(UserError, match=r"1 problem:\n.*r0 needs `sound`.* Sound, digit, solution\."):
        rewards.check("train.jsonl", [group[0].sample for group in GROUPS])


def test_rewards_load_from_a_module_and_from_a_file_that_runs_once(tmp_path):
    file = tmp_path / "mine.py"
    file.write_text("seen = []\ndef note(_):\n    seen.append(1)\n    return 0\ndef count(_): return len(seen)")
    rewards = Rewards({f"{file}:note": 1, f"{file}:count": 1, "operator:truth": 1})
    assert rewards(GROUPS[:1]).tolist() == [[[0, 1, 1], [0, 2, 1]]]


@pytest.mark.parametrize("name", ["werr", "no.such.module:f", "math:absent", "math:pi", "absent.py:f", "queue:Queue"])
def test_a_name_that_is_no_function_is_refused(name):
    with pytest.raises(UserError, match=name):
        Rewards({name: 1})
