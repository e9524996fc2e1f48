"""The replies here are model-written and model-labelled."""

import json
import time
import timeit
from functools import partial
from pathlib import Path

import pytest
from hypothesis import given
from hypothesis import strategies as st

from earwitness.errors import UserError
from earwitness.qa.questions import LETTERS, read_questions
from earwitness.qa.replies import lone_letter, read_reply
from jobs import adqa_score
from tests.helpers import SHARED, needs_shared, write_jsonl

SAMPLES = [json.loads(line) for line in (Path(__file__).parents[2] / "data/faults/replies.jsonl").open()]
RINGS = ["a phone", "a bell", "a glass", "a gong"]
OPTIONS = "A. a phone\nB. a bell\nC. a glass\nD. a gong\n"
NOTES, CHORDS = ["C", "D", "A", "G"], ["G:maj/1", "D:maj(2)/2", "B:min7/1", "C#:7"]
KEYS, COUNTS = ["C major", "A minor", "B flat major", "D minor"], ["1", "2", "12", "2.5"]
NESTED, YES_NO = ["a bell", "a bell and a gong", "man", "woman"], ["Yes", "No"]

GIVE_B = [
    *["B", " b\n", "B.", "(B)", "[B]", "**B**", "`B`", "__B__", "'B'", "### B", "Option B", "option b", "B!", "B?"],
    *["Answer: B", "**Answer:** B", "Answer:\nB", "answer: b", "ANSWER - B", "Answer:B", "## Final Answer\n\n**B**"],
    *["B. a bell", "B) A bell", "b) a bell", "B: a bell", "B - a bell", "B.a bell", "B (a bell)", "a bell (B)"],
    *["<answer>B</answer>", "<answer> (B) a bell </answer>", "<ANSWER>\nA bell.\n</ANSWER>", "B<|im_end|>"],
    *["\\boxed{B}", "$\\boxed{\\text{B}}$", "A is close. \\[ \\boxed{\\textbf{(B)}} \\]", '{"answer": "B"}'],
    *["答案是B", "答案\uff1aB。", "\uff22", "A Bell.", "The bell", "bell", "It sounds like a bell to me."],
    *["I think it's B.", "I'd go with B", "I would choose option B here.", "B is correct.", "Probably B", "Maybe B."],
    *["<think>A? C.</think>\n\nB", "A.</think>C</think>B", "A dog barks.\nB", "A clear tone rings, so B."],
    *["Not A but B", "It is not a phone but a bell.", "B, not A", "Not A, B.", "It isn't A. It's B.", "Not A. B."],
    *["A bell rather than a gong.", "Neither A nor C; it is B.", "It's not A, C, or D. It is B.", "B and not C"],
    *["A is wrong, B is right.", "A and C are incorrect, so B.", "The answer is B and A is wrong.", "Is it A? No. B."],
    *["There is no phone, only a bell.", "I don't hear a gong. I hear a bell.", "The answer is not A, it is B."],
    *["I don't think it's a phone; it's a bell.", "We can rule out A and D. C is unlikely. That leaves B."],
    *[OPTIONS + "B", OPTIONS + "\nB. a bell", OPTIONS + "The answer is B.", OPTIONS + "So it is a bell."],
    *["Answer: B\n" + OPTIONS.replace("B. a bell\n", "").replace("A.", "Others:\nA."), "A. no\nC. no\nAnswer: B"],
    "The options are (A) a phone, (B) a bell, (C) a glass and (D) a gong. The best match is (B).",
    "A) a phone - no\nB) a bell - correct\nC) a glass - no",
    "- **A. a phone**: electronic\n- **B. a bell**: metallic\n- **C. a glass**: thin\n\n**Answer: B**",
    *["Answer: A. Actually, B.", "A. Wait, no, it's B.", "The answer is A... sorry, I mean B", "A\nFinal answer: B"],
    *["At first I thought A, but the answer is B.", "<answer>A</answer> Hmm. <answer>B</answer>"],
    *["It could be A or B. I choose B.", "It could be a phone or a gong.\nB", "I considered a phone.\nB"],
    *["B. A phone would sound electronic.", "B\nExplanation: option A is too shrill, and a gong is lower."],
    *["A bell. A gong would be lower.", "The answer is B. Option A is a ringtone, and C is thinner."],
    *["Answer: B\nA is wrong.", "B, because a phone would repeat.", "Speaker A rings (B) a bell."],
    *["The answer is B, as a phone would repeat.", "It rings in C major, so the answer is B", "The answer's B"],
    *["The option that best fits the clip is B, though a gong is similar.", "The answer would be B", "Answer is: (b)"],
    *["Answer: B. It may sound like a phone at first, but it is not.", "Answer: B. The clip also has a glass."],
    *["The answer is B. Some may choose A, but that is wrong.", "The answer is B. Answer A is tempting."],
    *["It might be A, but I think it's B.", "Answer: A\n\nHmm, on closer listening it is B.", "A or B? B."],
    *["The answer is A.\n\nLet me think, it is metallic.\n\nB", "Between A and B, I prefer B."],
    *["Of A, B, C and D, B fits.", OPTIONS.replace("\n", " ") + "Answer: B", "Answer: B. A phone is shrill too."],
    *["B, so a gong can be excluded", "The answer is B. C could be confused with it."],
    "<answer>It sounds like a bell</answer>",
    "Compared with a phone, it is more metallic: (B).",
    "While a phone also rings, the sound here is a bell.",
    "The sound is a bell, which is different from a gong.",
]
GIVE_NOTHING = [
    *["", "E", "AB", "ABCD", "A dog barks", "Answer: A dog barks", "I think so", "A.M. radio", "A-flat", "Plan B"],
    *["<think>It is B. Answer: B", "<think>B</think>", "<THINK>a bell", "B minor", "B7", "Bb"],
    *["C#", "D:maj", "B-side"],
    *["A or B", "(A) or (B)", "A, B", "A/B", "A and B", "A B C D", "A. B. C. D.", "A\nB", "A? B?", "a or b", "B or E"],
    *["Answer: A or B", "Answer: A, B", "Answer: B or maybe C.", "Answer: B (or C)", "Answer: A\nB\nC\nD"],
    *["The answer is B. Or C.", "The answer is B, but it could also be C.", "B. C is also possible.", "Both A and B"],
    *["Maybe A, maybe B.", "It could be A. It could be B.", "A or B is correct", "B, though it might be a gong."],
    *["\\boxed{A} or \\boxed{B}", "<answer>A</answer> or <answer>B</answer>", "<answer>A, B</answer>", OPTIONS],
    *["Answer: A. Wait, it is either B or C.", "A is correct. B is correct."],
    *["a phone or a bell", "a phone. a bell. a glass.", "a phone\na bell", "I hear a phone and then a bell."],
    *["A. electronic\nB. metallic", "1. a phone\n2. a bell", "A. a phone: shrill\nB. a bell: metallic"],
    *["B. a phone", "(A) a bell", "Answer: C, a bell", "a phone (B)", "The answer is (B) a gong because it is low."],
    *["Not B", "It is not a bell.", "The answer is not B.", "B is wrong.", "Answer: B. No, B is incorrect."],
    *["I cannot tell whether it is a bell.", "doorbell", "bell-like", "B is close. Answer: none of the above"],
    *["Answer: A\nAnswer: B\nAnswer: C\nAnswer: D", "The answer is A or the answer is B", "Probably B, possibly C"],
    *["It is between A and B.", "The answer is either a bell or a gong"],
    *["A: 50%, B: 50%", "The answer is B as well as C", "Anything but B", "I doubt it is B", "It is 20 °C"],
    *["B; if not, C", "Answer: B. Answer: E", "It is a phone ringing or some sort of bell."],
]
OTHERS = [
    *[(RINGS, reply, 0) for reply in ("A", "The answer is A because it buzzes", "A is right", "A phone", "I pick A")],
    *[(NOTES, reply, 0) for reply in ("A", "A. C", "(A) C", "The note is C.", "The answer is A", "Answer: A. C")],
    *[(NOTES, reply, None) for reply in ("The note is B.", "C#", "C or D", "A. D", "A low hum", "It is C sharp")],
    *[(NOTES, reply, 3) for reply in ("G", "The answer is G.", "D. G")],
    *[(CHORDS, reply, 1) for reply in ("D:maj(2)/2", "It is D:maj(2)/2.", "B. D:maj(2)/2", "**D:maj(2)/2**")],
    *[(CHORDS, reply, None) for reply in ("A:min/1", "Answer: D:min", "C#:7/3", "The root is B.", "The answer is C#")],
    *[(KEYS, reply, 1) for reply in ("A minor", "The answer is A minor.", "It is in a minor.", "B. A minor")],
    *[(KEYS, reply, None) for reply in ("B minor", "The answer is A major", "The key is C.", "C major or A minor")],
    *[(COUNTS, reply, 1) for reply in ("2", "I count 2.", "There are two speakers.", "B. 2", "2, not 12")],
    *[(COUNTS, reply, None) for reply in ("1 or 2", "one or two", "21", "1.2", "-2", "1-2")],
    *[(NESTED, "I hear a bell and a gong.", 1), (NESTED, "I hear a bell.", 0), (NESTED, "A woman speaks.", 3)],
    *[(YES_NO, "Yes, there is no doubt.", 0), (YES_NO, "No, it does not ring.", 1), (YES_NO, "B. No", 1)],
    *[(YES_NO, "Yes or no", None), (YES_NO, "A. No", None), (YES_NO, "I have no idea", None), (YES_NO, "no.", 1)],
    *[(["x", "y", "Both A and B"], "It is both A and B.", 2), (["Cm7", "CM7"], "It is CM7.", 1)],
    *[(["Am", "Em"], "I am not sure", None), (["-3 dB", "3 dB"], "About -3 dB", 0)],
    (["狗叫", "猫叫"], "这是猫叫。", 1),
    *[(["happy", "not happy"], "She is not happy.", 1), (["rain", "wind", "rain"], "C. rain", 2)],
    *[(["Speaker B", "Speaker A"], "It is Speaker A.", 1), (["x", "None of the above"], "none of the above", 1)],
]


@pytest.mark.parametrize(
    ("choices", "reply", "right"),
    [(row["choices"], row["reply"], row["right"]) for row in SAMPLES]
    + [(RINGS, reply, 1) for reply in GIVE_B]
    + [(RINGS, reply, None) for reply in GIVE_NOTHING]
    + OTHERS,
)
def test_a_reply_is_read_as_a_person_would(choices, reply, right):
    assert read_reply(reply, choices) == right


@needs_shared
@pytest.mark.parametrize("form", ["{text}", "The answer is {text}", "({letter}) {text}", "Answer: {letter}. {text}"])
def test_every_choice_of_mmau_is_read_back(form):
    for question in read_questions(str(SHARED / "public/mmau-test-mini.json")):
        for letter, text in zip(LETTERS, question.texts, strict=False):
            reply = form.format(letter=letter, text=text)
            if text and not ("letter" not in form and len(text) == 1 and text.isalpha()):
                position = read_reply(reply, question.texts)
                assert position is not None, (reply, question.texts)
                assert question.texts[position] == text


PIECES = st.lists(st.sampled_from([*"AB<>/.:()\n* ", "think", "answer", "not ", " or ", "a bell"])).map("".join)


@given(PIECES | st.text(), st.lists(PIECES | st.text(), min_size=2, max_size=26))
def test_any_reply_gives_a_position_or_none_and_a_lone_letter_is_that_letter(reply, choices):
    position = read_reply(reply, choices)
    assert position in [None, *range(len(choices))]
    assert lone_letter(reply, len(choices)) in (None, position)


@pytest.mark.parametrize(
    "piece",
    ["A ", "A or ", "B.\n", "answer is ", "(", " ", "*", "_", "<think>", "<answer>", "not a bell, ", "a ", "\n-"],
)
def test_time_grows_only_with_the_length(piece):
    def seconds(repeats):
        """The best of three, with no garbage collection."""
        read = partial(read_reply, piece * repeats + "x B", [*RINGS, "a " * (repeats // 4) + "b"])
        return min(timeit.repeat(read, timer=time.thread_time, repeat=3, number=1))

    assert seconds(8000) < 100 * seconds(500) + 0.05  # A square law would give 256 times.


def test_adqa_score_reads_replies(tmp_path, capsys):
    rows = [{"id": n, "audio": "a.wav", "question": "?", "choices": RINGS, "answer": "a bell"} for n in range(5)]
    questions = ["--questions", write_jsonl(tmp_path / "q.jsonl", rows)]
    replies = [{"id": n, "reply": reply} for n, reply in enumerate(["It is (B).", "a bell", "A", "A or B"])]
    adqa_score.main([*questions, "--replies", write_jsonl(tmp_path / "replies.jsonl", replies)])
    result = json.loads(capsys.readouterr().out)
    assert (result["accuracy"], result["unanswered"], result["not_a_choice"]) == (40, 1, 1)
    for flags in ([], ["--answers", "a.csv", "--replies", "r.jsonl"]):
        with pytest.raises(UserError, match="either --answers or --replies"):
            adqa_score.main([*questions, *flags])
