"""Every `earwitness` command of the manual runs as it is written, on small files of the same names.

Only flags that make it small are added, and the tiny model takes the place of the published ones.
"""

import importlib
import json
import re
import shlex
import shutil
from pathlib import Path

import numpy as np
import pytest

from earwitness.tagger.routing import ROUTES
from tests.helpers import MODEL, ON_CPU, ROOT, read_jsonl, write_jsonl, write_noise, write_tiny_questions

QUESTION_FILES = (
    "train.jsonl",
    "dev.jsonl",
    "data/audiomcq/data.jsonl",
    "data/dev/dev.jsonl",
    "data/eval/eval-noanswer.jsonl",
)
LIGHTHOUSE = ("clotho_moment/clotho_moment", "castella/castella")
TRAINING = "--steps 2 --questions_per_step 2 --sampling.max_tokens 24 --engines 1 --learners 1 --compute.dtype float32"
RETRIEVAL = "--epochs 1 --batch 2 --encoder whisper --encoding.model openai/whisper-tiny --encoding.row_seconds 0.5"
SFABD = "--sfabd.width 8 --sfabd.depth 1 --sfabd.text_model {text_model}"
SMALL = {
    "gdpo_train": f"--model {MODEL} {TRAINING}",
    "sft_train": f"--model {MODEL} {TRAINING} --sampling.max_tokens 40",
    "generate": f"--model {MODEL} --max_tokens 4",
    "adqa_gdpo": f"--model {MODEL} {TRAINING}",
    "adqa_sft": f"--model {MODEL} {TRAINING}",
    "adqa_mine": f"--model {MODEL} --max_tokens 2 --engines 1",
    "adqa_answer": f"--model {MODEL} --max_tokens 2",
    "uvcom_train": f"{RETRIEVAL} --features features --uvcom.width 16 --uvcom.heads 2",
    "sfabd_train": f"--epochs 1 --batch 2 {SFABD}",
    "sweep refinement": "--space {{refinement.alpha:[0]}}",
    "sweep ensemble": "--space {{weight:[1]}}",
    "sweep sfa": f"{RETRIEVAL} --features features {SFABD} --trials 1",
}
ORDER = (
    "reproduce-adqa",
    "gdpo",
    "systems",
    "data",
    "audio",
    "tasks",
    "export",
    "moments",
    "reproduce-uvcom",
    "reproduce-sfabd",
    "sweeps",
    "compare",
)


def commands(page):
    blocks = re.findall(r"```sh\n(.*?)```", page.read_text(), re.DOTALL)
    lines = "".join(blocks).replace("\\\n", " ").splitlines()
    return [shlex.split(line, comments=True)[1:] for line in lines if line.startswith("earwitness ")]


def write_moment_files():
    rows = [{"qid": n, "query": f"sound {n}", "vid": f"r{n}", "relevant_windows": [[1, 3]]} for n in range(5)]
    for folder in (
        "recordings",
        "data/CharadesSTA/I3D/features",
        *(f"data/lighthouse/data/{Path(x).parent}" for x in LIGHTHOUSE),
    ):
        Path(folder).mkdir(parents=True)
    for row in rows:
        write_noise(f"recordings/{row['vid']}.wav", seconds=5, seed=row["qid"])
        np.save(f"data/CharadesSTA/I3D/features/{row['vid']}.npy", np.random.default_rng(0).normal(size=(20, 8)))
    for copy in ("data/clotho-moment", "data/castella"):
        shutil.copytree("recordings", copy)
    write_noise("field.wav", seconds=5)
    for name in ("train.csv", "dev.csv"):
        Path(name).write_text("vid,query,start,end\n" + "".join(f"{r['vid']},{r['query']},1,3\n" for r in rows))
    for name in (f"{corpus}_{split}_release.jsonl" for corpus in LIGHTHOUSE for split in ("train", "val", "test")):
        write_jsonl(f"data/lighthouse/data/{name}", rows)
    Path("data/clotho_captions_development.csv").write_text("file_name,caption_1,caption_2\na.wav,sound 0,sound 1\n")
    videos = {r["vid"]: {"duration": 5, "sentences": [r["query"]], "timestamps": [[1, 3]]} for r in rows}
    for name in ("train", "test", "multi_test"):
        Path(f"data/CharadesSTA/{name}.json").write_text(json.dumps(videos))


def block(page, language, number=0):
    return re.findall(rf"```{language}\n(.*?)```", (ROOT / f"docs/{page}.md").read_text(), re.DOTALL)[number]


def write_the_whole_example():
    for name in ("describe_train.jsonl", "describe_dev.jsonl"):
        Path(name).write_text(block("tasks", "json"))
    Path("describe_rewards.py").write_text(block("tasks", "python"))
    Path("describe.yaml").write_text(block("tasks", "yaml"))


def test_every_page_with_commands_is_run():
    assert {page.stem for page in (ROOT / "docs").glob("*.md") if commands(page)} == set(ORDER)


@pytest.mark.timeout(1200)
def test_the_manuals_commands_run_in_order(cluster, tmp_path, monkeypatch, text_model, capsys):
    monkeypatch.chdir(tmp_path)
    questions = read_jsonl(write_tiny_questions(tmp_path))
    for name in QUESTION_FILES:
        Path(name).parent.mkdir(parents=True, exist_ok=True)
        write_jsonl(name, questions)
    write_moment_files()
    write_the_whole_example()
    exec(block("tasks", "python", 1).replace("MODEL", MODEL), {})
    other_model = str(shutil.copytree(MODEL, tmp_path / "other"))
    for job, *flags in (command for page in ORDER for command in commands(ROOT / f"docs/{page}.md")):
        small = SMALL.get(job, SMALL.get(f"{job} {flags[0]}", "")).format(text_model=text_model).replace(":[", ":\\ [")
        more = [*shlex.split(small), *ON_CPU[: 2 if "--prompt" in flags else None]] if small else []
        more += ["--analyzers.without", *ROUTES] * any(
            re.search("--tagger|adqa_s[1-4]", flag) and job == "adqa_answer" for flag in flags
        )
        more += ["--model", other_model] * ("adqa_qwen" in flags)
        importlib.import_module(f"jobs.{job}").main([*flags, *more])
        assert capsys.readouterr().out.strip(), job
    exec(block("export", "python").replace("MODEL", MODEL), {})
    made = (
        "s4/answers.csv",
        "tuned/adapter",
        "notebook/adapter",
        "generate/replies.jsonl",
        "moments_find/submission.jsonl",
        "sweep_sfa/best.yaml",
        "multi/summary.json",
    )
    assert all((tmp_path / "runs" / name).exists() for name in made)
