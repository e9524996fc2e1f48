"""Every analyzer, unmocked, in a Ray actor. Whisper and Silero have their real weights; the others are random."""

import csv
import difflib
import os
import re
import shutil
from contextlib import contextmanager
from dataclasses import replace
from functools import partial

import numpy as np
import pytest
import ray
import soundfile
import soxr

from actors.compute import Compute, Slot
from actors.placement import reserve
from actors.pool import Pool
from earwitness.data.audio import Clip
from earwitness.errors import UserError
from earwitness.tagger.catalog import Request, analyze, specs
from earwitness.tagger.evidence import CAUTION, evidence
from earwitness.tagger.settings import Analyzers
from tests.analyzer_models import write_clap, write_diarizer, write_ecapa
from tests.helpers import CLIPS, PATIENT, SHARED, ask, needs_shared
from trainers import tagging

pytestmark = pytest.mark.usefixtures("cluster")
RATE, ON_CPU = 16000, Compute(device="cpu", wait_seconds=30)
TONE = np.sin(2 * np.pi * 440 * np.arange(3 * RATE) / RATE).astype(np.float32) / 4
NOISE = np.random.default_rng(0).normal(0, 0.1, 3 * RATE).astype(np.float32)


def save(folder, waveform):
    path = folder / f"{len(list(folder.iterdir()))}.wav"
    soundfile.write(path, waveform, RATE, "FLOAT")
    return Clip.probe(str(path))


@contextmanager
def in_actor(route, folder):
    spec = specs(Analyzers(whisper="openai/whisper-tiny"))[route]
    with reserve([{"CPU": 0.25}], "The test's analyzer", PATIENT) as reservation:
        pool = Pool(spec.name, [partial(spec.load, "cpu")], reservation, [Slot(0, 0, 2)])
        yield lambda *waveforms: pool.ask(0, analyze, [Request(save(folder, w)) for w in waveforms])


@pytest.fixture(scope="module")
def whisper(cluster, tmp_path_factory):
    with in_actor("prosody", tmp_path_factory.mktemp("whisper")) as run:
        yield run


@pytest.fixture(scope="module")
def speech():
    with (SHARED / "speech/transcripts.tsv").open() as file:
        rows = list(csv.DictReader(file, delimiter="\t"))
    return [(Clip.probe(str(SHARED / "speech" / row["path"])).load(), row["text"]) for row in rows]


def assert_ordered_and_inside(words, seconds):
    times = [time for word in words for time in (word["start"], word["end"])]
    assert times
    assert times == sorted(times)
    assert 0 <= times[0] <= times[-1] <= seconds


@needs_shared
def test_whispers_words_are_right_ordered_and_in_place_past_30_seconds(whisper, speech):
    parts = speech[:2] + speech[10:13] + speech[20:22]
    waveform = np.concatenate([np.append(part, np.zeros(RATE, np.float32)) for part, _ in parts])
    assert len(waveform) > 60 * RATE
    (finding,) = whisper(waveform)
    assert_ordered_and_inside(finding["words"], len(waveform) / RATE)
    ends = np.cumsum([len(part) / RATE + 1 for part, _ in parts])
    for start, end, (_, text) in zip([0, *ends], ends, parts, strict=False):
        inside = [word for word in finding["words"] if start - 0.5 <= (word["start"] + word["end"]) / 2 < end - 0.5]
        # By letters, since "whom so ever" is as well heard as "whomsoever".
        heard, said = (re.sub("[^a-z]", "", x) for x in ("".join(word["word"] for word in inside).lower(), text))
        assert difflib.SequenceMatcher(None, heard, said, autojunk=False).ratio() > 0.8, (heard, said)


@needs_shared
def test_whispers_times_fit_clips_of_1_29_and_31_seconds_and_quiet_speech_survives(whisper, speech):
    long = np.concatenate([waveform for waveform, _ in speech[:4]])[RATE // 2 :]
    clips = [long[:RATE], long[: 29 * RATE], long[: 31 * RATE], long[: 4 * RATE] / 100]
    for clip, finding in zip(clips, whisper(*clips), strict=True):
        assert_ordered_and_inside(finding["words"], len(clip) / RATE)
        assert finding["words"][-1]["end"] > len(clip) / RATE - 2


def test_zeros_noise_and_a_tone_give_no_words_and_no_evidence(whisper):
    bursts = NOISE * (np.arange(len(NOISE)) // 4000 % 2 + 0.05)
    *wordless, spoken = whisper(0 * TONE, NOISE, TONE, np.pad(TONE, RATE), bursts, CLIPS[0].load())
    assert [evidence("prosody", ask(), finding) for finding in wordless] == [""] * 5
    assert_ordered_and_inside(spoken["words"], CLIPS[0].seconds)
    assert re.search(r"\w+ \(\d\.\d-\d\.\d s, \d+ Hz", evidence("prosody", ask(), spoken))


def test_the_stage_gives_each_route_its_evidence_frees_its_actors_and_then_needs_none(tmp_path_factory, monkeypatch):
    folder, new = tmp_path_factory.mktemp("clips"), tmp_path_factory.mktemp
    known = {"The sound of hiss": NOISE, "The sound of a beep": TONE}
    settings = Analyzers(
        without=("prosody",),
        voices=write_ecapa(new("ecapa")),
        diarizer=write_diarizer(new("pyannote")),
        clap=write_clap(new("clap"), {caption: soxr.resample(w, RATE, 48000) for caption, w in known.items()}),
        cache=str(new("cache")),
    )
    voice, gap = CLIPS[0].load()[RATE // 10 : RATE + RATE // 10], np.zeros(RATE, np.float32)
    three = save(folder, np.concatenate([gap, voice, gap, soxr.resample(voice, RATE, 0.8 * RATE), gap, voice, gap]))
    scene, sounds = "What background sound is there?", ["a beep", "hiss"]
    questions = [
        ask(text="Is it the same speaker?", clip=three),
        ask(text="How many speakers are there?", clip=CLIPS[0]),
        ask(text="How many pauses are there?", clip=three),
        ask(sounds, text=scene, clip=save(folder, NOISE)),
        ask(sounds, text=scene, clip=save(folder, np.tile(TONE, 9))),
        ask(["piano", "drums"], text="Which instrument plays?", clip=CLIPS[2]),
        ask(text="What intonation is used?"),
        ask(text="Why?"),
    ]
    idle = {actor["name"] for actor in ray.util.list_named_actors(all_namespaces=True)}
    tagged = tagging.add_evidence(questions, settings, ON_CPU)
    same, turns, pauses, hiss, beep, music, left_out, unrouted = (q.hint.removeprefix(CAUTION + "\n") for q in tagged)
    similarity = dict(re.findall(r"(\d and \d) (-?\d\.\d\d)", same))
    assert float(similarity["1 and 3"]) > float(similarity["1 and 2"])
    assert turns.startswith("Speakers: 1. Turns: 1.")
    assert "Pauses: 2." in pauses
    assert hiss.startswith('Audio-text similarity: "hiss" 1.00')
    assert beep.startswith('Audio-text similarity: "a beep"')
    assert '"drums"' in music
    assert left_out == unrouted == ""
    assert {actor["name"] for actor in ray.util.list_named_actors(all_namespaces=True)} == idle

    again = tagging.add_evidence(questions[3:6], replace(settings, cache=str(new("cache"))), ON_CPU)
    assert again == tagged[3:6]  # CLAP takes no random crop of a long clip.
    monkeypatch.setattr(tagging, "run_analyzers", None)
    renamed = replace(questions[3], clip=Clip.probe(shutil.copy(questions[3].clip.path, f"{folder}/copy.wav")))
    assert [q.hint for q in tagging.add_evidence([*questions, renamed], settings, ON_CPU)] == [
        q.hint for q in [*tagged, tagged[3]]
    ]


def test_analyzers_that_cannot_load_are_listed_at_once_with_how_to_get_them_or_go_without(tmp_path):
    """One is found to be missing before any actor starts, and the other fails only when it is read."""
    (tmp_path / "hyperparams.yaml").write_text("a: !apply:print [1]")
    settings = Analyzers(clap=str(tmp_path), voices=str(tmp_path), cache=str(tmp_path / "cache"))
    questions = [ask(text="What genre is it?"), ask(text="Is it the same speaker?")]
    with pytest.raises(UserError) as raised:
        tagging.add_evidence(questions, settings, ON_CPU)
    clap, voices, both = str(raised.value).split("\n\n")
    assert re.search(r"(?s)no config\.json.*HF_TOKEN.*--analyzers\.without background_scene music_detail$", clap)
    assert re.search(r"(?s)could run code.*--analyzers\.without same_speaker$", voices)
    assert both.endswith("--analyzers.without background_scene music_detail same_speaker")


def telemetry(_):
    return [os.environ[name] for name in ("PYANNOTE_METRICS_ENABLED", "RAY_USAGE_STATS_ENABLED", "VLLM_NO_USAGE_STATS")]


def test_telemetry_is_off_in_an_actor():
    with reserve([{"CPU": 0.25}], "The test's actor", PATIENT) as reservation:
        pool = Pool("probe", [object], reservation, [Slot(0, 0, 1)])
        assert pool.ask(0, telemetry) == ["0", "0", "1"]
