"""From raw audio to a search, with Whisper's real weights."""

import json
import shutil

import numpy as np
import pytest
import soundfile

from earwitness.errors import UserError
from earwitness.moments import Finder
from earwitness.moments.annotations import read_annotations
from earwitness.moments.encoders.whisper import WhisperAudio
from jobs import moments_features, moments_find, moments_score, moments_synthesize, sfabd_train, uvcom_train
from tests.browser import open_in_browser
from tests.helpers import ON_CPU, read_jsonl, write_jsonl, write_noise

pytestmark = pytest.mark.usefixtures("cluster")


@pytest.fixture(scope="module")
def run(cluster, tmp_path_factory):
    out = tmp_path_factory.mktemp("uvcom")
    uvcom_train.main(["--out", str(out), *ON_CPU])
    return out


def summary(run):
    return json.loads((run / "summary.json").read_text())


def test_the_demonstration_learns_and_its_report_draws_timelines(run):
    assert summary(run)["latest"]["R1@0.5"] > 70
    page = open_in_browser(run / "report.html")
    assert all(page["images"])
    assert page["sounds"] == pytest.approx([20] * 8, abs=0.2)


def test_sfabd_learns_from_the_same_features(run, tmp_path, text_model):
    flags = f"""--config sfabd_small --train {run}/sounds/train.jsonl --dev {run}/sounds/dev.jsonl --out {tmp_path}
        --features {run}/features --epochs 24 --sfabd.clips 20 --sfabd.text_model {text_model} --evidence.width 0"""
    sfabd_train.main([*flags.split(), *ON_CPU])
    assert summary(tmp_path)["latest"]["R1@0.5"] > 50


@pytest.mark.parametrize("source", ["--audio={}/sounds", "--features={}/features"])
def test_find_repeats_the_training_jobs_metrics_and_writes_a_submission(run, tmp_path, capsys, source):
    dev = f"--annotations={run}/sounds/dev.jsonl"
    moments_find.main([f"--model={run}/model", source.format(run), dev, f"--out={tmp_path}"])
    first = read_jsonl(tmp_path / "submission.jsonl")[0]
    assert (list(first), len(first["pred_relevant_windows"][0])) == (
        ["qid", "query", "duration", "vid", "pred_relevant_windows"],
        2,
    )
    capsys.readouterr()
    moments_score.main([dev, f"--predictions={tmp_path}/submission.jsonl"])
    assert json.loads(capsys.readouterr().out)["brief"]["MR-full-mAP"] == pytest.approx(
        summary(run)["best"]["mAP"], abs=0.5
    )


def test_a_sound_is_found_far_past_the_training_length_with_one_encoding(run, tmp_path, capsys, monkeypatch):
    train = read_annotations(f"{run}/sounds/train.jsonl")
    query = next(q for q in train if len(q.windows) == 1)
    others = [
        name
        for name in dict.fromkeys(q.recording for q in train)
        if all(q.captions != query.captions for q in train if q.recording == name)
    ]
    parts = [soundfile.read(f"{run}/sounds/{name}.flac")[0] for name in [*others[:5], query.recording, others[5]]]
    soundfile.write(tmp_path / "long.flac", np.concatenate(parts), 16000)
    chunks, frames = [], WhisperAudio.frames
    monkeypatch.setattr(WhisperAudio, "frames", lambda self, some: chunks.extend(some) or frames(self, some))
    found = Finder(run / "model").find_all(tmp_path / "long.flac", [query.text, "something else"])
    assert len(chunks) == 140 / 5
    assert found[query.text][0][:2] == pytest.approx(np.add(query.windows[0], 100), abs=1)
    moments_find.main([f"--model={run}/model", f"--audio={tmp_path}/long.flac", "--query", query.text])
    assert f"{found[query.text][0].start:9.1f}" in capsys.readouterr().out.splitlines()[1]


def test_a_model_refuses_another_encoders_features(run, tmp_path):
    (tmp_path / "clap").mkdir()
    with pytest.raises(UserError, match="holds features of"):
        moments_find.main([f"--model={run}/model", f"--features={tmp_path}/clap", "--query=a bell"])


def test_synthesis_features_and_fine_tuning(run, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    for folder in ("clips", "rooms"):
        (tmp_path / folder).mkdir()
        write_noise(f"{folder}/a.wav", seconds=2)
    (tmp_path / "captions.csv").write_text("file_name,caption_1,caption_2\na.wav,a hiss,steam escapes\n")
    moments_synthesize.main(
        [
            "--clips",
            "clips",
            "--captions",
            "captions.csv",
            "--backgrounds",
            "rooms",
            "--out",
            "mix",
            "--recordings",
            "3",
            "--mixing.seconds",
            "10",
        ]
    )
    rows = read_jsonl("mix/annotations.jsonl")
    assert [row["captions"] for row in rows] == [["a hiss", "steam escapes"]] * 3

    write_jsonl("all.jsonl", [*rows, rows[0] | {"qid": "lost", "vid": "lost"}])
    shutil.copytree(run / "features", "features")
    flags = [
        *[
            "--annotations",
            "all.jsonl",
            "--audio",
            "mix/audio",
            "--out",
            "features",
            "--encoder",
            "whisper",
            "--encoding.row_seconds",
            "0.5",
        ],
        *ON_CPU,
    ]
    with pytest.raises(UserError, match="line 4: there is no audio named lost"):
        moments_features.main(flags)
    moments_features.main([*flags, "--skip-bad"])
    written = {path: path.stat().st_mtime_ns for path in tmp_path.glob("features/*/*")}
    flags = (
        f"--config uvcom_small --train mix/annotations.jsonl --audio mix/audio --features features --init {run}/model"
    )
    uvcom_train.main([*flags.split(), "--epochs=1", "--optimizer.learning_rate=1e-6", "--out=tuned", *ON_CPU])
    assert written == {path: path.stat().st_mtime_ns for path in tmp_path.glob("features/*/*")}
    before, after = (Finder(model).retriever.backbone.anchors.detach() for model in (run / "model", "tuned/model"))
    assert 0 < (before - after).abs().max() < 1e-5
