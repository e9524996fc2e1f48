import jiwer
import pytest
from hypothesis import given
from hypothesis import strategies as st

from earwitness.errors import UserError
from earwitness.rl.rewards import Rewards, RewardSettings
from tests.rollouts import replies, row


def earned(name, text, reference=None, **settings):
    return Rewards({name: 1}, RewardSettings(**settings))([replies(row(1, reference), text)]).item()


@pytest.mark.parametrize("name", ["wer", "cer", "exact_match"])
@pytest.mark.parametrize(
    ("text", "reference"),
    [
        (" Eight,  one—ONE.\n", "eight one one"),
        ("<think>nine?</think>\nIt is <answer>**eight**</answer>.", "<answer> eight </answer>"),
        ("We\u2019re at the cafe\u0301", "we're at the caf\u00e9"),
        ("你好\uff0c世界。", "你好世界"),
        ("a puppy", '["a dog", "a puppy"]'),
        ("", ""),
    ],
)
def test_the_same_answer_in_another_spelling_is_perfect(name, text, reference):
    assert earned(name, text, reference) == 1


@pytest.mark.parametrize(
    ("text", "reference"),
    [("-5", "5"), ("3.5", "3 5"), ("C#", "C"), ("were", "we're"), ("कि", "का"), ("<think>dog", "dog"), ("", "?")],
)
def test_what_changes_the_meaning_is_no_match(text, reference):
    assert earned("exact_match", text, reference) == 0


WORDS = st.sampled_from(["one", "two", "ten", "a"])


@given(st.lists(WORDS).map(" ".join), st.lists(WORDS, min_size=1).map(" ".join))
def test_error_rates_are_jiwers(text, reference):
    assert earned("wer", text, reference) == pytest.approx(1 - jiwer.wer(reference, text))
    assert earned("cer", text, reference) == pytest.approx(1 - jiwer.cer(reference, text))


def test_words_in_silence_are_errors_and_a_chinese_character_is_a_word():
    assert earned("wer", "thank you", "") == -1
    assert earned("wer", "你好世间", "你好世界") == 0.75


def test_chrf_is_the_f2_of_character_ngrams():
    recall = (2 / 3 + 1 / 2) / 2  # Of unigrams and bigrams. The precision is 1.
    assert earned("chrf", "<answer>ab</answer>", "abc") == pytest.approx(5 * recall / (4 + recall))
    assert [earned("chrf", text, "a dog") for text in ("a dog", "", "xyz")] == [1, 0, 0]


@pytest.mark.parametrize(
    ("text", "wanted"),
    [
        ("The 2 dogs bark from 2.0 to 6 seconds.", 1),
        ("<think>0-1?</think>0:02\u20130:06", 1),
        ('{"start": 2, "end": 6}', 1),
        ("It starts at 2 s and ends at 6 s.", 1),
        ("between 2000 and 6000 ms", 1),
        ("4s-8s", 1 / 3),
        ("[[2, 3], [5, 6]]", 0.5),
        ("2-4, 2-4, 3-4", 0.5),
        ("0 to 1 min", 4 / 60),
        ("6 to 2", 0),
        ("never", 0),
        ("9" * 5000 + "-" + "9" * 5001, 0),
    ],
    ids=lambda value: str(value)[:20],
)
def test_iou_reads_times_as_people_write_them(text, wanted):
    assert earned("iou", text, "[2, 6]") == pytest.approx(wanted)


def test_a_pattern_must_match_the_whole_reply():
    pattern = r"<think>.*</think>\s*\d+"
    texts = ["<think>a\nb</think> 7\n", "<think></think> 7 dogs", "7"]
    assert [earned("pattern", text, pattern=pattern) for text in texts] == [1, 0, 0]


def test_a_pattern_that_backtracks_without_end_is_named():
    with pytest.raises(UserError, match=r"pattern failed on line 1 .* nested repeats"):
        earned("pattern", "a" * 80 + "!", pattern=r"(a|aa)+\d", timeout=0.05)


def test_the_length_penalty_is_dapos():
    assert [earned("length", "x" * n, length_limit=10) for n in (1, 8, 9, 10, 11)] == [0, 0, -0.5, -1, -1]
    assert [earned("length", "x" * n, length_limit=10, length_buffer=0) for n in (10, 11)] == [0, -1]


@pytest.mark.parametrize(
    ("name", "settings", "named"),
    [
        ("pattern", {}, "--reward.pattern"),
        ("pattern", {"pattern": "("}, "no regular expression"),
        ("length", {}, "--reward.length_limit"),
        ("length", {"length_limit": 4, "length_buffer": 5}, "at most the limit"),
        ("judge", {"judge_model": "m"}, "--reward.judge_url"),
        ("wer", {"threads": 0}, "reward.threads"),
    ],
)
def test_a_missing_or_wrong_option_is_named_at_the_start(name, settings, named):
    with pytest.raises(UserError, match=named):
        Rewards({name: 1}, RewardSettings(**settings))


def test_the_check_names_each_row_that_lacks_its_reference():
    with pytest.raises(UserError) as caught:
        Rewards({"wer": 1, "iou": 1}).check("train.jsonl", [row(1, "1-2"), row(2), row(3, "a dog")])
    assert [line.strip().partition(" needs")[0] for line in str(caught.value).splitlines()] == [
        "train.jsonl has 3 problems:",
        "line 2 with the id q2: the reward wer",
        "line 2 with the id q2: the reward iou",
        "line 3 with the id q3: the reward iou",
    ]
    with pytest.raises(UserError, match=r"wer failed on line 1 .* needs a reference"):
        earned("wer", "unchecked")


def test_the_options_of_other_rewards_are_unused():
    assert set(RewardSettings().unused(["judge", "wer"])) == {"pattern", "length_limit", "length_buffer"}
