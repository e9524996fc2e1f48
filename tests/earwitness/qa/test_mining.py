from collections import Counter
from dataclasses import replace

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from earwitness.errors import UserError
from earwitness.models.local_engine import TransformersEngine
from earwitness.qa import stages
from earwitness.qa.answering import Answering
from earwitness.qa.contrast import SHARES, Mining, assign_groups, measure
from earwitness.qa.loading import load_questions
from earwitness.qa.mining import describe_mining, is_reservoir, mine
from earwitness.qa.prompts import PromptSettings
from earwitness.qa.reservoir import apportion, draw_reservoir, place_gold
from earwitness.rl.sampler import LocalSampler
from earwitness.runs.folder import Run
from tests.helpers import ask, read_jsonl

WEIGHTS = Mining().letter_weights


def pool(sizes):
    groups = [group for group, size in sizes.items() for _ in range(size)]
    return [ask(id=str(n), gold=n % 4) for n in range(len(groups))], groups


def test_gains_are_differences_of_margins():
    row = measure(ask("abc"), 1, np.log([0.3, 0.6, 0.1]).tolist(), np.log([0.5, 0.25, 0.25]).tolist())
    assert (row["gold_gain"], row["predicted_gain"]) == pytest.approx((np.log(0.5 / 2), np.log(2 / 0.5)))
    assert (row["correct"], row["silent_confidence"], row["predicted_confidence"]) == pytest.approx((False, 0.5, 0.6))
    twice = replace(ask("aba"), gold=frozenset({0, 2}))
    assert measure(twice, 2, [-1, -2, -0.5], [-1, -1, -1])["gold_gain"] == 1.5


def test_each_question_is_in_the_first_group_that_fits():
    def row(correct, gold_gain, predicted_gain=0.0, sure=0.5, predicted=0, silent=0.25):
        figures = {"gold_gain": gold_gain, "predicted_gain": predicted_gain, "predicted_confidence": sure}
        return figures | {"correct": correct, "predicted": predicted, "silent_confidence": silent}

    cases = [
        ("audio_anchor", row(True, 5)),
        ("shortcut_boundary", row(True, -5, silent=0.9)),
        ("shortcut_boundary", row(True, -5, silent=0.1)),
        ("recoverable", row(False, 5, 5, 0.9)),
        ("confident_wrong", row(False, -5, 5, 0.9)),
        ("ambiguous_hard", row(False, -5, 5, 0.3)),
        ("ambiguous_hard", row(False, 5, None, None, None)),
        *[("coverage", row(True, 0)) for _ in range(20)],
    ]
    rows = [row for _, row in cases]
    assign_groups(rows, Mining())
    assert [row["group"] for row in rows] == [group for group, _ in cases]
    assert [index for index, row in enumerate(rows) if row["shortcut_prone"]] == [1]


def test_the_papers_pool_gives_table_1_and_its_letter_shares():
    found = dict(zip(SHARES, [79957, 34908, 32746, 11016, 7992, 922], strict=True))
    reservoir = draw_reservoir(*pool(found), 12800, WEIGHTS, seed=0)
    drawn = Counter(question.group for question in reservoir)
    assert [drawn[group] for group in SHARES] == [4096, 3200, 1920, 1024, 1920, 640]
    letters = Counter(min(question.gold) for question in reservoir)
    assert [letters[letter] for letter in range(4)] == pytest.approx(12800 * np.array(WEIGHTS) / 4.3, abs=1)


@given(st.lists(st.integers(0, 12), min_size=6, max_size=6).filter(any), st.floats(0, 1), st.integers(0, 3))
def test_a_reservoir_has_its_size_its_repeat_caps_and_the_same_answers(sizes, share, seed):
    questions, groups = pool(dict(zip(SHARES, sizes, strict=True)))
    size = max(1, int(share * (2 * sum(sizes) + sizes[-1])))
    reservoir = draw_reservoir(questions, groups, size, WEIGHTS, seed)
    assert len({question.id for question in reservoir}) == size
    copies = Counter(int(question.id.rstrip("+")) for question in reservoir)
    assert all(count <= (3 if groups[index] == "recoverable" else 2) for index, count in copies.items())
    assert all(question.answer == questions[int(question.id.rstrip("+"))].answer for question in reservoir)
    assert reservoir == draw_reservoir(questions, groups, size, WEIGHTS, seed)
    with pytest.raises(UserError, match=r"mining\.size"):
        draw_reservoir(questions, groups, 3 * sum(sizes) + 1, WEIGHTS, seed)


def test_cells_are_drawn_by_the_square_root_of_their_size():
    questions = [ask(id=str(n), source="large" if n < 900 else "small") for n in range(1000)]
    drawn = draw_reservoir(questions, ["coverage"] * 1000, 200, WEIGHTS, 0)
    assert Counter(question.source for question in drawn) == {"large": 150, "small": 50}


@given(st.lists(st.tuples(st.floats(0.01, 5), st.integers(0, 40)), min_size=1, max_size=6), st.floats(0, 1))
def test_apportioning_is_exact_and_within_caps(parts, share):
    weights, caps = zip(*parts, strict=True)
    counts = apportion(total := int(share * sum(caps)), weights, caps)
    assert sum(counts) == total
    assert all(0 <= count <= cap for count, cap in zip(counts, caps, strict=True))


def test_other_sizes_are_placed_evenly_and_rows_that_refer_to_letters_stay():
    fixed = [ask(["x", "y", "z", "Both A and B"], gold=3)] * 13
    placed = place_gold([*fixed, *[ask()] * 30, *[ask("abc")] * 30], WEIGHTS, np.random.default_rng(0))
    assert placed[:13] == fixed
    assert Counter(min(q.gold) for q in placed[:43]) == {0: 10, 1: 10, 2: 10, 3: 13}
    assert Counter(min(q.gold) for q in placed[43:]) == {0: 10, 1: 10, 2: 10}


def test_mining_goes_on_where_it_stopped_and_writes_a_question_file(family, questions_file, tmp_path, monkeypatch):
    monkeypatch.setattr(stages, "PROMPTS_A_BATCH", 2)
    questions, engine = load_questions(questions_file, family, PromptSettings()), TransformersEngine(family)
    heard, score = [], engine.score

    def mine_into(name, stop_after=99):
        def counted(prompts, *args):
            if len(heard) >= stop_after:
                raise KeyboardInterrupt
            heard.extend(prompt.clip for prompt in prompts)
            return score(prompts, *args)

        heard.clear()
        engine.score = counted
        run = Run(str(tmp_path / name), tmp_path / name)
        return mine(run, LocalSampler(engine), questions, Answering(PromptSettings(), "scores"), None, Mining(size=9))

    reservoir, table = mine_into("whole")
    assert sorted(c.samples for c in heard if c.silent) == sorted(c.samples for c in heard if not c.silent)
    with pytest.raises(KeyboardInterrupt):
        mine_into("cut", stop_after=9)
    assert mine_into("cut") == (reservoir, table)
    assert len(heard) == 4
    assert read_jsonl(tmp_path / "cut/diagnostics.jsonl") == read_jsonl(tmp_path / "whole/diagnostics.jsonl")
    assert load_questions(str(tmp_path / "cut/reservoir.jsonl"), family, PromptSettings()) == reservoir
    assert is_reservoir(reservoir)
    assert not is_reservoir(questions)
    assert "other groups fill those rows" in describe_mining(table)
