"""No retrieval result outlives its inputs, and a setting has its effect or is refused.

Each test works in a copy of the runs that the first release wrote.
"""

import json
import os
import shutil
from pathlib import Path

import numpy as np
import pytest
import soundfile
import yaml

from earwitness.data import digests
from earwitness.errors import UserError
from earwitness.moments import Finder
from earwitness.moments.annotations import Query, read_annotations
from earwitness.moments.check import Split, check_splits
from earwitness.moments.encoders import Encoder, Encoding
from earwitness.moments.features import FeatureFolder
from earwitness.moments.recordings import AudioIndex
from earwitness.report.moments import describe_metrics
from earwitness.runs.folder import Run
from jobs import moments_features, moments_find, moments_score, moments_synthesize, sfabd_train, uvcom_train
from jobs.cli import parse
from tests.helpers import ON_CPU, ROOT, read_jsonl
from tests.moments import write_retrieval_data, write_text_model
from trainers.moments.inputs import RetrievalInputs
from trainers.moments.pipeline import OUTPUTS
from trainers.moments.settings import SfabdTraining, UvcomTraining

CHANGED = "holds a run with other settings or inputs"
FIND = "--model run/model --annotations dev.csv --out new"
MIX = "--config mix/config.yaml"


@pytest.fixture(autouse=True)
def released(tmp_path, monkeypatch):
    shutil.copytree(ROOT / "tests/data/format_1_moments", tmp_path, dirs_exist_ok=True)
    monkeypatch.chdir(tmp_path)


def run(job, flags):
    job.main(flags.split())


def other_audio(folder="other"):
    """The same names and lengths, each with the next one's sound."""
    os.mkdir(folder)
    for name, sound in zip("abc", "bca", strict=True):
        shutil.copy(f"audio/{sound}.flac", f"{folder}/{name}.flac")


def finish(flags, kind=UvcomTraining):
    """A finished run with these inputs, in which nothing was trained."""
    settings = parse(kind, flags.split(), None)
    inputs = RetrievalInputs.load(settings)
    job = "uvcom_train" if kind is UvcomTraining else "sfabd_train"
    with Run.open(job, settings, inputs.hashes, OUTPUTS) as own:
        own.write("model/config.json", b"")
        own.finish({"model": own.path("model")})
    return inputs


def encode(annotations, audio):
    """moments_features, on a folder that already has the features of each sound: rows of its file's size."""
    folder = FeatureFolder.create("shared", Encoder.choose("whisper", Encoding()))
    for file in Path(audio).iterdir():
        folder.put_audio(digests.of_file(str(file)), np.full((4, 2), float(file.stat().st_size)), 4)
    for query in read_annotations(annotations):
        folder.put_text(query.text, np.ones((1, 2)))
    run(moments_features, f"--annotations {annotations} --audio {audio} --out shared --encoder whisper")


def stored_size(annotations):
    return FeatureFolder.open("shared").track(read_annotations(annotations)[0]).rows[0, 0]


def test_two_sets_with_the_same_names_share_a_folder():
    other_audio()
    Path("second.csv").write_text("vid,query,start,end\na,a tone,1,2.5")
    encode("train.csv", "audio")
    encode("second.csv", "other")
    assert [stored_size(name) for name in ("train.csv", "second.csv")] == [
        os.path.getsize(f"{folder}/a.flac") for folder in ("audio", "other")
    ]
    encode("train.csv", "other")
    with pytest.raises(UserError, match="several recordings named a"):
        stored_size("train.csv")
    settings = parse(
        UvcomTraining,
        ["--train", "train.csv", "--audio", "audio", "--features", "shared", "--encoder", "whisper"],
        None,
    )
    task = RetrievalInputs.load(settings).prepare(settings)
    assert task.features.track(Query(1, "", "a")).rows[0, 0] == os.path.getsize("audio/a.flac")


def test_a_rewritten_link_target_gets_new_features_and_moved_audio_keeps_its_own():
    os.mkdir("links")
    for name, frequency in {"c.wav": 0.1, "new.wav": 0.2}.items():
        soundfile.write(name, np.sin(frequency * np.arange(32000)) / 2, 8000)
    os.symlink("../c.wav", "links/c.wav")
    encode("dev.csv", "links")
    before, folder = os.stat("c.wav"), FeatureFolder.open("shared")
    shutil.copyfile("new.wav", "c.wav")
    os.utime("c.wav", ns=(before.st_atime_ns, before.st_mtime_ns))
    (split,) = check_splits([Split("dev.csv")], AudioIndex(["links"]))
    assert not folder.has_audio(split.digests["c"])
    folder.holding([split]).put_audio(split.digests["c"], np.full((4, 2), 7.0), 4)
    assert stored_size("dev.csv") == 7

    written = {file: file.stat().st_mtime_ns for file in Path("shared/recordings").iterdir()}
    os.rename("links", "moved")
    run(moments_features, "--annotations dev.csv --audio moved --out shared --encoder whisper")
    assert written == {file: file.stat().st_mtime_ns for file in Path("shared/recordings").iterdir()}
    assert stored_size("dev.csv") == 7


def test_features_of_format_1_are_used_again_only_for_an_untouched_file():
    folder = FeatureFolder.create("run/features", Encoder.choose("whisper", Encoding()))
    stored, file = dict(np.load("run/features/audio_features/c.npz")), Path("audio/c.flac")
    before = file.stat()
    np.savez("run/features/audio_features/c.npz", **stored | {"stamp": f"{before.st_size} {before.st_mtime}"})
    run(moments_features, "--annotations dev.csv --audio audio --out run/features --encoder whisper")
    (split,) = check_splits([Split("dev.csv")], AudioIndex(["audio"]))
    for features in (folder, folder.holding([split])):
        np.testing.assert_equal(features.track(split.queries[0]).rows, stored["features"])
    os.utime(file, ns=(before.st_atime_ns, before.st_mtime_ns))  # As a rewrite that restores the time would.
    assert not folder.adopt("c", split.audio["c"])


def test_training_follows_moved_inputs_and_refuses_changed_ones(capsys):
    flags = "--train train.csv --dev dev.csv --encoder whisper"
    finish(f"{flags} --audio audio --out first")
    config = Path("first/config.yaml").read_text()
    other_audio()
    os.rename("audio", "moved")
    os.rename("first", "second")
    run(uvcom_train, f"{flags} --audio moved --out second")
    assert f"{os.getcwd()}/second/model" in capsys.readouterr().out
    for change, named in {"--audio other": "train audio", "--audio moved --refinement.alpha 0.5": "alpha"}.items():
        with pytest.raises(UserError, match=f"(?s){CHANGED}.*{named}"):
            run(uvcom_train, f"{flags} {change} --out second")
    assert Path("second/config.yaml").read_text() == config


@pytest.mark.parametrize("kind", ["audio_features", "text_features"])
def test_other_features_under_the_same_names_are_refused(kind):
    training, finding = "--train dev.csv --features run/features --out trained", f"{FIND} --features run/features"
    finish(training)
    run(moments_find, finding)
    for file in Path("run/features", kind).iterdir():
        np.savez(file, **{name: x[::-1] if x.ndim else x for name, x in dict(np.load(file)).items()})
    for job, flags in {uvcom_train: training, moments_find: finding}.items():
        with pytest.raises(UserError, match=f"(?s){CHANGED}.*features"):
            run(job, flags)


def test_model_folders_are_known_by_their_content(tmp_path):
    annotations, features = write_retrieval_data(tmp_path)
    flags = f"--train {annotations} --features {features} --out trained --sfabd.width 8 --sfabd.depth 1"
    inputs = finish(f"{flags} --sfabd.text_model {write_text_model('first')}", SfabdTraining)
    inputs.prepare(inputs.settings).new_retriever().save("saved")
    encoder = Encoder.choose("whisper", Encoding(text_model="first"))
    FeatureFolder.create("shared", encoder)

    shutil.copytree("first", "second")
    run(sfabd_train, f"{flags} --sfabd.text_model second")
    FeatureFolder.create("shared", Encoder.choose("whisper", Encoding(text_model="second")))

    write_text_model("first", "Bert")
    with pytest.raises(UserError, match=f"(?s){CHANGED}.*sfabd.text_model"):
        run(sfabd_train, f"{flags} --sfabd.text_model first")
    with pytest.raises(UserError, match="with other weights"):
        FeatureFolder.create("shared", Encoder.choose("whisper", Encoding(text_model="first")))
    for load in (lambda: encoder.text("cpu"), lambda: Finder("saved")):
        with pytest.raises(UserError, match="first has changed"):
            load()


@pytest.mark.parametrize("source", ["--audio audio --encoder whisper", "--features run/features"])
def test_a_dev_recording_that_is_trained_on_is_named(source):
    assert finish(f"--train train.csv --dev dev.csv {source} --out clean").leaked == []
    shutil.copy("audio/b.flac", "audio/c.flac")
    shutil.copy("run/features/audio_features/b.npz", "run/features/audio_features/c.npz")
    metrics = dict.fromkeys(("latest", "best", "unrefined"), dict.fromkeys(("R1@0.5", "R1@0.7", "mAP"), 1))
    summary = {
        "best_epoch": 1,
        "queries": 2,
        "leaked": finish(f"--train train.csv --dev dev.csv {source} --out x").leaked,
    }
    assert "Leak: 1 dev recording is also in the training set (c)" in describe_metrics(summary | metrics)


def test_find_gives_the_windows_of_format_1_and_refuses_other_audio(capsys):
    stored = Path("found/predictions.jsonl").read_bytes()
    run(moments_find, "--config found/config.yaml")
    assert Path("found/predictions.jsonl").read_bytes() == stored
    run(moments_find, f"{FIND} --audio audio")
    windows = ([row["pred_relevant_windows"] for row in read_jsonl(f"{x}/predictions.jsonl")] for x in ("new", "found"))
    np.testing.assert_allclose(*windows, atol=0.02)
    other_audio()
    with pytest.raises(UserError, match=f"(?s){CHANGED}.*audio"):
        run(moments_find, f"{FIND} --audio other")


def test_predictions_of_format_1_are_scored_rightly_on_sorted_annotations(capsys):
    header, *rows = Path("dev.csv").read_text().splitlines()
    Path("sorted.csv").write_text("\n".join([header, *rows[::-1]]))
    printed = []
    for name in ("dev.csv", "sorted.csv"):
        run(moments_score, f"--annotations {name} --predictions found/predictions.jsonl")
        printed.append(json.loads(capsys.readouterr().out)["brief"]["MR-full-mAP"])
    assert printed == [json.loads(Path("found/summary.json").read_text())["figures"]["mAP"]] * 2
    before, after = (
        {q.text: found[q.id].saliency.tolist() for q in queries}
        for queries in map(read_annotations, ("dev.csv", "sorted.csv"))
        for found in [moments_find.read_unrefined("found/unrefined.jsonl", queries)]
    )
    assert before == after


def test_every_query_is_searched_and_written_to_out(capsys):
    flags = "--model run/model --query tone --query silence --top 2 --out new --audio"
    run(moments_find, f"{flags} audio")
    lines = capsys.readouterr().out.splitlines()
    assert (lines[0], lines[5], len(lines)) == ("tone", "silence", 10)
    asked = [(row["query"], row["vid"]) for row in read_jsonl("new/predictions.jsonl")]
    assert asked == [(text, f"{name}.flac") for text in ("tone", "silence") for name in "abc"]
    os.rename("audio", "moved")
    run(moments_find, f"{flags} moved")
    assert capsys.readouterr().out.replace("/moved/", "/audio/").splitlines() == lines


def test_synthesis_resumes_only_with_the_same_clips():
    other_audio()
    labels = Path("mix/annotations.jsonl").read_text()
    run(moments_synthesize, f"{MIX} --out new")
    for folder in ("mix", "new"):
        for name in ("summary.json", "annotations.jsonl", "audio/mix0_000001.flac"):
            os.remove(f"{folder}/{name}")
    for name in ("clips", "backgrounds"):
        with pytest.raises(UserError, match=f"(?s){CHANGED}.*{name}"):
            run(moments_synthesize, f"{MIX} --out new --{name} other")
    run(moments_synthesize, f"{MIX} --out new")
    assert Path("new/annotations.jsonl").read_text() == labels

    run(moments_synthesize, f"{MIX} --clips other")  # Format 1 cannot tell, so its recordings are made again.
    run(moments_synthesize, f"{MIX} --clips other --out fresh")
    assert Path("mix/audio/mix0_000000.flac").read_bytes() == Path("fresh/audio/mix0_000000.flac").read_bytes()


def test_training_of_format_1_resumes_and_its_model_is_fine_tuned(cluster):
    other_audio()
    with pytest.raises(UserError, match="holds a run on another a"):
        run(uvcom_train, "--config run/config.yaml --audio other")
    first = read_jsonl("run/metrics.jsonl")
    uvcom_train.main(["--config=run/config.yaml", *ON_CPU])
    records = read_jsonl("run/metrics.jsonl")
    assert (records[:1], records[1]["step"], json.loads(Path("run/summary.json").read_text())["leaked"]) == (
        first,
        2,
        [],
    )
    assert yaml.safe_load(Path("run/config.yaml").read_text())["provenance"]["format"] == 1
    inputs = finish("--config run/config.yaml --init run/model --features run/features --out tuned")
    tuned, old = inputs.prepare(inputs.settings).new_retriever(), Finder("run/model").retriever
    assert tuned.backbone.anchors.tolist() == old.backbone.anchors.tolist()


@pytest.mark.parametrize(
    ("job", "flags", "setting"),
    [
        (moments_find, f"{FIND} --audio audio", "--top 3"),
        (moments_find, f"{FIND} --audio audio --refinement.reach 0", "--refinement.alpha 1"),
        (moments_features, "--annotations dev.csv --audio audio", "--encoding.text_model a/b"),
        (uvcom_train, "--train train.csv --audio audio --init run/model", "--encoder clap"),
        (uvcom_train, "--train train.csv --audio audio --init run/model", "--encoding.model openai/whisper-base"),
        (uvcom_train, "--train train.csv --audio audio --init run/model", "--standardise false"),
        (uvcom_train, "--train train.csv --features run/features", "--encoding.row_seconds 2"),
        (uvcom_train, "--train train.csv --features run/features", "--file_row_seconds 2"),
        (uvcom_train, "--train train.csv --features run/features/audio_features", "--captions captions.csv"),
        (uvcom_train, "--train train.csv --audio audio", "--best_by R1@0.7"),
        (uvcom_train, "--evidence.width 0", "--evidence.model_share 0.5"),
        (sfabd_train, "--milestones 3", "--optimizer.warmup_share 0.1"),
        (sfabd_train, "--sfabd.text_from_epoch null", "--sfabd.text_learning_rate 0.1"),
        (sfabd_train, "--train train.csv --features audio --file_row_seconds null", "--span_seconds 20"),
    ],
)
def test_a_setting_with_no_effect_is_refused(job, flags, setting):
    with pytest.raises(UserError, match=f"{setting.split()[0]} has no effect"):
        run(job, f"{flags} {setting}")


@pytest.mark.parametrize("config", sorted(path.stem for path in (ROOT / "configs").glob("[us][vf]*.yaml")))
@pytest.mark.parametrize("source", ["--features run/features/audio_features", "--audio audio --init run/model"])
def test_our_configs_pass_whatever_brings_the_encoder(config, source):
    kind = UvcomTraining if config.startswith("uvcom") else SfabdTraining
    assert parse(kind, f"--config {config} --train train.csv {source}".split(), None).train.endswith("train.csv")
