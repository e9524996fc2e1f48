"""No result outlives its inputs, moved data still resumes, and runs of format 1 still open."""

import json
import shutil
import zipfile
from pathlib import Path

import pytest
import yaml

from earwitness.errors import UserError
from earwitness.qa.loading import load_questions
from earwitness.qa.prompts import PromptSettings
from jobs import adqa_answer, adqa_ensemble, adqa_gdpo, adqa_mine, adqa_sft, sweep
from tests.helpers import MODEL, ON_CPU, ROOT, TINY, read_jsonl, write_jsonl, write_noise, write_tiny_questions
from tests.moments import write_retrieval_data
from trainers.adqa_settings import SftSettings
from trainers.inputs import Inputs

OLD = ROOT / "tests/data/format_1_runs"
QUESTIONS = "data/questions.jsonl"
ASK = f"--model model --questions {QUESTIONS} --answer_by scores"
COMMANDS = {
    "answer": (adqa_answer, f"{ASK} --views 2"),
    "mine": (adqa_mine, ASK),
    "ensemble": (adqa_ensemble, "--scores answer answer_copy"),
    "sweep": (
        sweep,
        f'ensemble --scores answer answer_copy --questions {QUESTIONS} --folds 2 --space {{"views":[1,2]}}',
    ),
    "pocket": (
        adqa_sft,
        f"--model pocket --train {QUESTIONS} --pocket.hearing_steps 1 --pocket.choosing_steps 1 --steps 7",
    ),
    "gdpo": (
        adqa_gdpo,
        f"""--model model --train {QUESTIONS} --dev {QUESTIONS} --answer_by scores --mine false --mining.size 5
        --steps 2 --questions_per_step 2 --sampling.completions 2 --sampling.max_tokens 2 --lora.rank 1
        --lora.targets q_proj --reporting.checkpoint_every 1""",
    ),
}
"""What wrote each folder of format 1. Two have a flag with no effect, which that version took."""
WITH_PATHS = ("summary.json", "reservoir.jsonl")


@pytest.fixture(autouse=True)
def project(tmp_path, monkeypatch):
    """The runs of format 1 and their inputs, all in another place than where they were made."""
    shutil.copytree(OLD, tmp_path, dirs_exist_ok=True)
    monkeypatch.chdir(tmp_path)
    shutil.copytree(MODEL, "model")
    Path("data").mkdir()
    rows = read_jsonl(write_tiny_questions(Path("data")))
    write_jsonl(QUESTIONS, [row | {"audio_path": Path(row["audio_path"]).name} for row in rows])


def rerun(name, *more):
    job, flags = COMMANDS[name]
    job.main([*flags.split(), "--out", name, *more])


def edit_question(**change):
    first, *rest = read_jsonl(QUESTIONS)
    write_jsonl(QUESTIONS, [first | change, *rest])


def files_in(folder):
    return {path.name: path.read_bytes() for path in Path(folder).iterdir() if path.is_file() and path.name != ".lock"}


def summary_of(folder):
    return json.loads(Path(folder, "summary.json").read_text())


@pytest.mark.parametrize("name", COMMANDS)
def test_a_finished_run_of_format_1_opens_where_it_now_is_and_keeps_its_record(name, tmp_path, capsys):
    rerun(name)
    printed = capsys.readouterr().out
    assert f"{tmp_path}/{name}/" in printed
    assert "/old/" not in printed + json.dumps(summary_of(name))
    assert files_in(name).items() >= {(key, x) for key, x in files_in(OLD / name).items() if key not in WITH_PATHS}
    assert summary_of(name).keys() == summary_of(OLD / name).keys()


@pytest.mark.parametrize("name", sorted(COMMANDS.keys() - {"ensemble"}))
def test_a_run_of_format_1_checks_its_old_hashes(name):
    edit_question(question="How many birds sing?")
    with pytest.raises(UserError, match=r"(questions|train): its content was"):
        rerun(name)


def test_a_reservoir_follows_its_moved_audio(tmp_path):
    rerun("mine")
    then = read_jsonl(OLD / "mine/reservoir.jsonl")
    now = [row | {"audio_path": row["audio_path"].replace("/old", str(tmp_path))} for row in then]
    assert read_jsonl("mine/reservoir.jsonl") == now


def test_a_stored_config_works_though_it_holds_a_setting_with_no_effect():
    flags = f"--config pocket/config.yaml --train {QUESTIONS} --out again"
    adqa_sft.main(flags.split())
    config = yaml.safe_load(Path("again/config.yaml").read_text())
    assert (config["pocket"]["hearing_steps"], config.get("steps")) == (1, None)
    write_noise("data/0.wav", 0.4, seed=99)
    with pytest.raises(UserError, match="train: its content was"):
        adqa_sft.main(flags.split())


def test_interrupted_answers_of_format_1_resume_and_then_know_their_audio(cluster):
    whole = read_jsonl("answer/scores.jsonl")
    for name in ("summary.json", "answers.csv", "scores.jsonl"):
        Path("answer", name).unlink()
    write_jsonl("answer/scores.jsonl.unfinished", whole[:4])
    rerun("answer", *ON_CPU)
    resumed = read_jsonl("answer/scores.jsonl")
    assert resumed[:4] == whole[:4]
    assert [row["answer"] for row in resumed] == [row["answer"] for row in whole]
    assert Path("answer/config.yaml").read_bytes() == (OLD / "answer/config.yaml").read_bytes()
    adqa_ensemble.main(["--scores", "answer", "answer_copy", "--method", "fuse", "--out", "fused"])
    assert list(summary_of("fused")["weights"].values()) == [1]
    write_noise("data/0.wav", 0.4, seed=99)
    with pytest.raises(UserError, match="questions: its content was"):
        rerun("answer")


def test_interrupted_training_of_format_1_resumes(cluster):
    shutil.rmtree("gdpo/adapter")
    for name in ("summary.json", "checkpoints/step-00000002.safetensors", "dev/after.jsonl", "dev/silence.jsonl"):
        Path("gdpo", name).unlink()
    rerun("gdpo", *ON_CPU)
    assert read_jsonl("gdpo/metrics.jsonl")[:2] == read_jsonl(OLD / "gdpo/metrics.jsonl")[:2]
    summary = summary_of("gdpo")
    assert (summary["steps"], summary["verdict"]["after"]) == (2, summary_of(OLD / "gdpo")["verdict"]["after"])
    (resume,) = read_jsonl("gdpo/resumes.jsonl")
    assert resume["settings"]["compute.wait_seconds"] == 30
    assert "mining.size" not in resume["settings"]


def test_an_interrupted_sweep_of_format_1_resumes(cluster):
    Path("sweep/summary.json").unlink()
    first, _, _ = read_jsonl("sweep/trials.jsonl")
    write_jsonl("sweep/trials.jsonl", [first])
    rerun("sweep", *ON_CPU)
    assert read_jsonl("sweep/trials.jsonl")[0] == first
    assert summary_of("sweep")["trials"] == {"complete": 3}


def test_answers_follow_moved_inputs_and_refuse_changed_ones(cluster, tmp_path, capsys):
    def answer(model="model", adapter=TINY / "adapter", root="data"):
        flags = f"--model {model} --adapter {adapter} --questions {QUESTIONS} --audio-root {root} --answer_by scores"
        adqa_answer.main([*flags.split(), "--out", "new", *ON_CPU])

    answer()
    written = files_in("new")
    answer(
        shutil.copytree("model", "elsewhere"),
        shutil.copytree(TINY / "adapter", "lora"),
        shutil.copytree("data", "other"),
    )
    write_noise("other/0.wav", 0.4, seed=99)
    Path("elsewhere/chat_template.jinja").write_text("{{ messages }}")
    for change, name in (
        ({"root": "other"}, "questions"),
        ({"model": "elsewhere"}, "model"),
        ({"adapter": "gdpo/adapter"}, "adapter"),
    ):
        with pytest.raises(UserError, match=f"{name}: its content was"):
            answer(**change)
    edit_question(question_type="speech")
    with pytest.raises(UserError, match="questions: its content was"):
        answer()
    assert files_in("new") == written

    adqa_ensemble.main(["--scores", "new", "answer", "answer_copy", "--method", "fuse", "--out", "fused"])
    assert summary_of("fused")["weights"] == {f"{tmp_path}/model": 1}


def test_a_moved_reward_file_resumes_and_an_edited_one_is_refused(cluster):
    def train(file):
        flags = f'--model model --train {QUESTIONS} --out new --rewards {{"{file}:reward":1}} --learners 64'
        adqa_gdpo.main([*flags.split(), "--compute.device=cpu", "--compute.wait_seconds=0.1"])

    for file, value, message in (("a.py", 1, "CPUs"), ("b.py", 1, "CPUs"), ("a.py", 2, "rewards: its content was")):
        Path(file).write_text(f"def reward(attempt): return {value}")
        with pytest.raises(UserError, match=message):  # A run that may go on finds no room for its learners.
            train(file)
        Path("new/metrics.jsonl").touch()


def test_one_model_by_two_paths_is_one_branch_and_two_models_by_one_path_are_two():
    def weights(*runs):
        shutil.rmtree("fused", ignore_errors=True)
        adqa_ensemble.main(["--scores", *runs, "--method", "fuse", "--out", "fused"])
        return list(summary_of("fused")["weights"].values())

    assert weights("answer", "answer_copy") == [1]  # Both folders are gone, but the runs recorded their hashes.
    rows, copy = read_jsonl("answer/scores.jsonl"), shutil.copytree("model", "copy")
    bare = [write_jsonl(f"{model}.jsonl", [row | {"model": model} for row in rows]) for model in ("model", copy)]
    assert weights(*bare) == [1]
    Path("copy/merges.txt").write_text("a b")
    assert weights(*bare) == [1, 0.46]
    assert weights(*(write_jsonl(f"{x}.jsonl", [row | {"model_digest": x} for row in rows]) for x in "ab")) == [1, 0.46]


@pytest.mark.parametrize("out", ["ensemble", "new"])
def test_edited_answers_are_never_overwritten(out):
    rerun("ensemble", "--out", out)
    answers = Path(out, "answers.csv")
    edited = answers.read_bytes().replace(b"q0,", b"q0,not ")
    answers.write_bytes(edited)
    with pytest.raises(UserError, match=r"answers\.csv"):
        rerun("ensemble", "--out", out)
    assert answers.read_bytes() == edited


def test_what_a_submitted_job_stores_outlives_rays_copy_of_its_folder(cluster, tmp_path, monkeypatch):
    copy = tmp_path / "session/runtime_resources/working_dir_files/_ray_pkg_1"
    for folder in ("data", "model"):
        shutil.move(folder, copy / folder)
    monkeypatch.chdir(copy)
    rerun("mine", "--out", str(tmp_path / "new"), *ON_CPU)
    monkeypatch.chdir(tmp_path)
    shutil.rmtree(copy)
    assert not [name for name, content in files_in("new").items() if b"runtime_resources" in content]
    assert yaml.safe_load(Path("new/config.yaml").read_text())["questions"] == QUESTIONS
    assert len(load_questions("new/reservoir.jsonl", None, PromptSettings())) == 6


def test_an_ensemble_says_to_submit_the_zip_if_a_cell_looks_like_a_formula(capsys):
    write_jsonl("s.jsonl", [{"id": "q", "model": "m", "choices": ["=1+1", "b"], "logprobs": [0, -1]}])
    for _ in range(2):
        adqa_ensemble.main(["--scores", "s.jsonl", "--out", "new"])
        assert f"Submit {Path('new/submission.zip').absolute()}" in capsys.readouterr().out
    assert Path("new/answers.csv").read_bytes().endswith(b"q,'=1+1\r\n")
    assert zipfile.Path("new/submission.zip", "answers.csv").read_bytes().endswith(b"q,=1+1\r\n")


def test_train_and_dev_problems_come_together_and_a_setting_decides_how_answers_are_read():
    rows = [row | {"choices": ["1", "2", "0"], "answer": 1} for row in read_jsonl(QUESTIONS)]
    train, dev = (write_jsonl(f"data/{name}.jsonl", rows) for name in ("train", "dev"))
    with pytest.raises(UserError, match=r"(?s)train\.jsonl.*--answer-format.*dev\.jsonl.*--answer-format"):
        Inputs.load(SftSettings(model="model", train=train, dev=dev))
    inputs = Inputs.load(SftSettings(model="model", train=train, dev=dev, answer_format="index0"))
    assert {question.answer for question in inputs.task.train + inputs.task.dev} == {"2"}


def test_a_resumed_run_keeps_its_evidence_and_knows_its_analyzers_model(cluster):
    def answer(clap):
        adqa_answer.main([*ASK.split(), "--tagger", "--analyzers.clap", clap, "--out", "new", *ON_CPU])

    rows = read_jsonl(QUESTIONS)[:1]
    write_jsonl(QUESTIONS, [row | {"question": "Which instrument plays in the music?", "answer": None} for row in rows])
    Path("clap").mkdir()
    Path("clap/config.json").write_text("{}")
    with pytest.raises(UserError, match="clap analyzer cannot load"):
        answer("clap")
    write_jsonl("new/evidence.jsonl", [{"id": "q0", "route": "music_detail", "text": "A harp was found."}])
    Path("new/scores.jsonl.unfinished").touch()
    answer(shutil.move("clap", "moved"))
    assert "A harp was found." in Path("new/report.html").read_text()
    Path("moved/config.json").write_text('{"projection_dim": 1}')
    with pytest.raises(UserError, match=r"analyzers\.clap: its content was"):
        answer("moved")


def test_a_refinement_sweep_of_format_1_opens_and_checks_its_old_hashes(tmp_path, capsys):
    annotations, _ = write_retrieval_data(tmp_path / "data")
    flags = f'--predictions . --annotations {annotations} --space {{"refinement.alpha":[0,0.1]}} --out refinement'
    sweep.main(["refinement", *flags.split()])
    assert f"--config {tmp_path}/refinement/best.yaml" in capsys.readouterr().out
    write_jsonl("unrefined.jsonl", reversed(read_jsonl("unrefined.jsonl")))
    with pytest.raises(UserError, match="predictions: its content was"):
        sweep.main(["refinement", *flags.split()])
