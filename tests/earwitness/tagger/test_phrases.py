"""A cue counts in its role, and not wherever its word appears. The routes here are model-labelled."""

import pytest

from earwitness.tagger.routing import route
from tests.helpers import ROOT, read_jsonl

QUESTIONS = {
    "speaker_turns": [
        "How many women are talking in this recording?",
        "How many children can be heard?",
        "How many people were speaking?",
        "How many girls join the conversation?",
        "What is the total number of distinct speakers in the audio clip?",
        "Count the speakers.",
        "How many people are talking to the doctor?",
        "How many people appear to be speaking?",
        "How many people are there in the conversation between the friends?",
        "How many speakers can be identified by their voices?",
        "How many of the speakers are women?",
        "How many adults speak in the first ten seconds?",
        "How many people speak before the bell rings?",
        "How many different voices can you hear?",
        "How many turns does each speaker take?",
        "How many turns are there in the dialogue?",
        "How many times does the speaker change?",
        "How many people are involved in the phone call?",
        "How many speakers does the clip contain?",
    ],
    "prosody": [
        "Which word does the woman stress?",
        "Which number is emphasised?",
        "What is stressed in the recording?",
        "Which word is said with the most force?",
        "What meaning is conveyed by the speaker's stress?",
        "Judging by the emphasis, who took the money?",
        "On which syllable does the main stress fall?",
        "Which of the following words in the second half receives the most emphasis?",
        "Where does the speaker put the emphasis?",
        "What does the speaker imply by stressing 'red'?",
        "What does the contrastive stress show?",
        "What does the speaker's emphasis suggest?",
        "Which part of the sentence is emphasised?",
        "How does the shift in stress change the meaning?",
        "Which word is stressed when she mentions the price?",
    ],
    "silence": [
        "Where does the speaker pause?",
        "Does she pause after the name?",
        "How long is the gap between the two sentences?",
        "How many silent intervals are there?",
        "How long does the recording last?",
    ],
    "music_detail": [
        "Which of the following instruments plays the highest notes?",
        "What is the main instrument?",
        "What kind of percussion instrument keeps the beat?",
        "Identify the genre.",
        "Which option best describes the instrumentation?",
    ],
    "background_scene": [
        "In what kind of environment was this made?",
        "What is the most likely setting?",
        "What can be inferred about the location?",
        "What can you hear in the background?",
    ],
    "same_speaker": ["Do the two clips come from the same person?", "Is the same woman speaking throughout?"],
    None: [
        "How many people will come to the party?",
        "How many people take part in the race?",
        "How many people speak Welsh at home?",
        "How many children does the woman have?",
        "How many people were in the meeting?",
        "From the receipt, work out the number of people.",
        "How many speakers does the stereo have?",
        "How many turns of the screw are needed?",
        "How many turns does the man take on his way home?",
        "Why does the speaker change her mind?",
        "Who talks more politely?",
        "Did the same person pay both bills?",
        "Why does he pause the video?",
        "Who silences the alarm?",
        "For whom is the minute of silence held?",
        "Does the speaker use fillers or pauses like um?",
        "How long does the recording studio stay open?",
        "What scale is the lead instrument using?",
        "Which note does the instrument hold?",
        "In what time signature is the instrument playing?",
        "Which surgical instrument does the doctor ask for?",
        "What genre of book is she reading?",
        "What does plastic do to the environment?",
        "Which setting on the oven is right?",
        "What location does the guide recommend?",
        "What is the main cause of stress at her work?",
        "Is the man stressed?",
        "Why is the woman so stressed in this sentence?",
        "Which phrase describes his job stress?",
        "Which sentence best sums up the point that the speaker emphasizes?",
        "Which prominent politician said this sentence?",
        "How many turns, left or right, does the car make?",
        "How many people are invited to the meeting?",
        "How many speakers will present at the conference?",
        "Does he say um during his pauses?",
        "What is the instrument's range?",
        "Which words show that he is under stress?",
        "What point does the lecturer emphasize?",
        "What does the teacher say about intonation?",
    ],
}


@pytest.mark.parametrize("row", read_jsonl(ROOT / "tests/data/faults/routes.jsonl"), ids=lambda row: row["question"])
def test_questions_that_once_went_astray(row):
    assert route(row["question"], row["choices"]) == row["right"]


@pytest.mark.parametrize("wanted", QUESTIONS)
def test_others_of_their_kinds(wanted):
    routes = {question: route(question, ["first thing", "second thing"]) for question in QUESTIONS[wanted]}
    assert routes == dict.fromkeys(routes, wanted)


def test_clap_is_not_asked_to_match_keys_or_modes():
    assert route("What is the instrument playing in?", ["G major", "B minor"]) is None
    assert route("What is the style of the music?", ["Dorian", "Mixolydian"]) is None
    assert route("What is the style of the music?", ["blues in a minor key", "polka"]) == "music_detail"
