import csv
import json
from dataclasses import replace

import pytest

from earwitness.qa.prompts import render
from earwitness.tagger.evidence import CAUTION, NO_REASONING, evidence, request
from earwitness.tagger.routing import route
from tests.helpers import ROOT, SHARED, ask, needs_shared
from trainers.tagging import select_prompts

WORDS = ["first thing", "second thing"]


@pytest.mark.parametrize(
    ("question", "wanted"),
    [
        ("Are both sentences read by the same person?", "same_speaker"),
        ("How many speakers sound like the same person?", "same_speaker"),
        ("HOW MANY  different people talk?", "speaker_turns"),
        ("Which background noise is heard during the pause?", "background_scene"),
        ("What brass instrument plays the tune?", "music_detail"),
        ("Which word is stressed after the pause?", "prosody"),
        ("How long is the longest pause?", "silence"),
        ("Which chord does the instrument play?", None),
        ("How many people were mentioned by the host?", None),
        ("Why is the man upset?", None),
    ],
)
def test_routes_and_their_priority(question, wanted):
    assert route(question, WORDS) == wanted


def test_clap_is_not_asked_to_match_numbers():
    assert route("What genre is this?", ["1980", "1990"]) is None


def test_the_selector_forbids_reasoning_only_on_unrouted_questions_about_what_was_said():
    said, heard = ask(text="Which city is mentioned?"), ask(text="What tone does the first speaker use?")
    hints = [question.hint for question in select_prompts([said, heard, replace(said, route="prosody")])]
    assert hints == [NO_REASONING, "", ""]


def test_evidence_goes_just_above_the_question_and_is_the_same_in_every_view():
    question = ask(["{choices}", "Rain"])
    finding = {"similarity": dict(zip(request("background_scene", question).captions, [0.4, 0.1], strict=True))}
    block = evidence("background_scene", question, finding)
    assert block == evidence("background_scene", question.reordered([1, 0]), finding)
    wanted = f'letter: A, B.\n{CAUTION}\nAudio-text similarity: "Rain" 0.40; "{{choices}}" 0.10\nQuestion: What is it?'
    assert wanted in render(replace(question, hint=block))


@needs_shared
def test_precision_on_questions_that_the_rules_were_not_written_from():
    questions = {row["id"]: row for row in json.loads((SHARED / "public/mmau-test-mini.json").read_text())}
    with (ROOT / "tests/data/route_labels.tsv").open() as file:
        labels = [(questions[row["id"]], row["route"]) for row in csv.DictReader(file, delimiter="\t")]
    for sample in (labels[:200], labels):
        routed = [(name, label) for row, label in sample if (name := route(row["question"], row["choices"]))]
        assert len(routed) > len(sample) / 5
        assert sum(name == label for name, label in routed) / len(routed) >= 0.9


def test_a_choices_own_label_is_in_neither_its_caption_nor_the_evidence():
    question = ask(["A. Rain", "B. Wind"])
    captions = request("background_scene", question).captions
    assert captions == ("The sound of rain", "The sound of wind")
    block = evidence("background_scene", question, {"similarity": dict(zip(captions, [0.1, 0.4], strict=True))})
    assert block.endswith('"Wind" 0.40; "Rain" 0.10')
