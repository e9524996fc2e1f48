import pytest
from hypothesis import given
from hypothesis import strategies as st
from transformers import WhisperTokenizer

from earwitness.tagger.words import timed_words


@pytest.fixture(scope="module")
def tokenizer():
    return WhisperTokenizer.from_pretrained("openai/whisper-tiny")


def words_of(tokenizer, text, cut=None):
    """Token n of the text lasts from n to n + 1."""
    tokens = tokenizer.encode(text, add_special_tokens=False, split_special_tokens=True)[:cut]
    framed = [tokenizer.convert_tokens_to_ids("<|notimestamps|>"), *tokens, tokenizer.eos_token_id]
    return timed_words(tokenizer, framed, list(range(len(framed)))), len(tokens)


@pytest.mark.parametrize(
    "spaced",
    [
        "今天|我们|去|公园|散步。",
        "蝴蝶,|蜻蜓|和|Python",
        "私|は|東京|の|ラーメン",
        "อากาศ|ดี|มาก",
        "오늘| 날씨가| 좋다",
        "मुझे| हिंदी| पसंद| है",
        ' Don\'t| say| "well-known"| at| 10:30.',
    ],
)
def test_words_are_found_in_every_script(tokenizer, spaced):
    words, count = words_of(tokenizer, spaced.replace("|", ""))
    assert [text for text, _, _ in words] == [word.strip() for word in spaced.split("|")]
    assert [start for _, start, _ in words] == [0, *(end for _, _, end in words[:-1])]
    assert words[-1][2] == count


def test_a_word_lasts_as_long_as_the_tokens_of_its_characters(tokenizer):
    _, first = words_of(tokenizer, "蝴蝶")
    words, both = words_of(tokenizer, "蝴蝶蜻蜓")
    assert first > 2
    assert words == [("蝴蝶", 0, first), ("蜻蜓", first, both)]


def test_a_character_that_was_cut_off_is_left_out(tokenizer):
    assert [text for text, _, _ in words_of(tokenizer, "我们蜻", cut=-1)[0]] == ["我们"]


@given(st.text(st.sampled_from("我们去蝴蝶𠮷のラーดีมาก한a é,。😀"), max_size=30))
def test_no_letter_is_lost_or_broken_and_times_are_in_order(tokenizer, text):
    words, count = words_of(tokenizer, text)
    assert [*filter(str.isalnum, "".join(word for word, _, _ in words))] == [*filter(str.isalnum, text)]
    times = [0, *(time for _, *span in words for time in span), count]
    assert times == sorted(times)
    assert all(start < end for _, start, end in words)
