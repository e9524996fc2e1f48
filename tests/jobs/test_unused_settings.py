"""A setting either has its effect or is refused."""

import shlex
from dataclasses import dataclass, field

import pytest
import yaml
from hypothesis import given
from hypothesis import strategies as st

from earwitness.errors import UserError
from earwitness.runs.folder import Run
from jobs import adqa_answer, adqa_ensemble, adqa_gdpo, adqa_mine, adqa_sft, sweep
from jobs.cli import parse
from tests.helpers import MODEL, ROOT, read_jsonl, write_jsonl
from trainers.adqa_settings import GdpoSettings, SftSettings

POCKET, TRAIN, ASK = "--model pocket --train t.jsonl", "--model m/m --train t.jsonl", "--model m/m --questions q.jsonl"
NO_EFFECT = [
    *((adqa_sft, POCKET, flag) for flag in ("--steps 400", "--optimizer.learning_rate 0.1", "--learners 2")),
    *((adqa_sft, POCKET, flag) for flag in ("--compute.device cuda", "--compute.dtype bfloat16", "--engines 2")),
    *((adqa_sft, POCKET, flag) for flag in ("--questions_per_step 4", "--lora.rank 4", "--reporting.dev_every 1")),
    *((adqa_sft, TRAIN, flag) for flag in ("--sampling.temperature 0.5", "--reporting.rollout_groups 1")),
    *((adqa_sft, TRAIN, flag) for flag in ("--answer_by scores", "--pocket.stop_at 0.5", "--engines 3")),
    (adqa_gdpo, f"{TRAIN} --mine false", "--mining.size 10"),
    (adqa_gdpo, f"{TRAIN} --adapter a", "--lora.rank 16"),
    (adqa_gdpo, TRAIN, "--pocket.hearing_steps 5"),
    (adqa_gdpo, TRAIN, "--reporting.dev_every 5"),
    (adqa_gdpo, "", "--audio_root clips"),
    (adqa_mine, ASK, "--compute.micro_batch_tokens 100"),
    (adqa_answer, ASK, "--analyzers.clap mine"),
    (adqa_answer, f"{ASK} --tagger --analyzers.without prosody", "--analyzers.whisper mine"),
    (adqa_ensemble, "--scores a b", "--weight 0.46"),
    (sweep, "ensemble --scores a b --questions q.jsonl --method vote", "--weight 0.3"),
    (sweep, "refinement --predictions p --annotations a.csv", "--compute.device cuda"),
    (sweep, "sfa --config sfabd_small --train t.csv --dev d.csv", "--sfabd.augment 0.1"),
]


@pytest.mark.parametrize(("job", "flags", "flag"), NO_EFFECT, ids=[flag for *_, flag in NO_EFFECT])
def test_a_flag_with_no_effect_is_refused_before_anything_is_written(job, flags, flag, tmp_path):
    with pytest.raises(UserError, match=f"^{flag.split()[0]} has no effect"):
        job.main(f"{flags} {flag} --out {tmp_path}/run".split())
    assert not (tmp_path / "run").exists()


def test_mining_settings_are_refused_on_a_reservoir(questions_file, tmp_path):
    rows = [row | {"mining_group": "coverage"} for row in read_jsonl(questions_file)]
    reservoir = write_jsonl(tmp_path / "reservoir.jsonl", rows)
    with pytest.raises(UserError, match=r"--mining\.size has no effect on .*reservoir"):
        adqa_gdpo.main(f"--model {MODEL} --train {reservoir} --mining.size 4 --out {tmp_path}/run".split())


def test_a_space_may_not_vary_what_has_no_effect():
    with pytest.raises(UserError, match="The space varies weight, which has no effect unless --method is fuse"):
        sweep.main(["ensemble", "--scores", "a", "b", "--questions", "q.jsonl", "--method", "vote"])


def test_a_config_is_refused_only_for_what_its_user_changed(tmp_path, capsys):
    with pytest.raises(UserError, match="--steps has no effect"):
        parse(SftSettings, [*POCKET.split(), "--config", "{steps: 9}"], None)
    with pytest.raises(SystemExit):
        parse(SftSettings, [*POCKET.split(), "--print_config"], None)
    (tmp_path / "printed.yaml").write_text(capsys.readouterr().out)
    assert parse(SftSettings, ["--config", str(tmp_path / "printed.yaml")], None).steps == 400
    for ours in ("adqa_pocket", str(ROOT / "configs/adqa_pocket.yaml")):
        assert parse(SftSettings, [*POCKET.split(), "--config", ours], None).steps == 300
    assert parse(SftSettings, f"{POCKET} --learners 1 --compute.device cpu".split(), None).compute.device == "cpu"


def test_a_run_records_only_what_it_uses_and_its_record_is_a_config(tmp_path):
    settings = parse(SftSettings, f"{POCKET} --pocket.stop_at 0.5 --out {tmp_path}".split(), None)
    with Run.open("adqa_sft", settings, {}, []) as run:
        recorded = yaml.safe_load(run.read("config.yaml"))
    assert not {"steps", "optimizer", "lora"} & recorded.keys()
    assert parse(SftSettings, ["--config", run.path("config.yaml")], None) == settings


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("prompt:\n  crop_seconds: 5\nseed: 1\nprompt:\n  thinking: false", "line 4: `prompt` is also on line 1"),
        ('{"prompt": {"crop_seconds": 5, "crop_seconds": 6}}', "`crop_seconds` is also on line 1"),
        ("rewards:\n  accuracy: 1\n  accuracy: 2", "line 3: `accuracy`"),
        ("prompt.crop-seconds: 5\nPrompt: {crop_seconds: 6}", "prompt.crop_seconds twice"),
    ],
)
def test_a_key_twice_in_a_config_is_refused(tmp_path, text, message):
    (tmp_path / "config.yaml").write_text(text)
    with pytest.raises(UserError, match=message):
        parse(GdpoSettings, ["--config", str(tmp_path / "config.yaml")], None)


def test_dotted_and_nested_keys_of_one_group_are_both_kept():
    prompt = parse(GdpoSettings, ["--config", "{prompt.crop_seconds: 5, prompt: {thinking: false}}"], None).prompt
    assert (prompt.crop_seconds, prompt.thinking) == (5, False)


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        ("--rewards '{accuracy: 1, accuracy: 2}'", "`accuracy` is also on"),
        ("--config '{seed: 1, seed: 2}'", "`seed` is also on"),
    ],
)
def test_a_key_twice_in_a_flag_is_refused(flags, message):
    with pytest.raises(UserError, match=message):
        parse(GdpoSettings, shlex.split(flags), None)


@dataclass(frozen=True)
class Lists:
    query: list[str] = field(default_factory=lambda: ["default"])
    sizes: tuple[float, ...] = ()
    seed: int = 0


@given(st.lists(st.sampled_from(["a dog", "12", "null?", "[laughs] a man [coughs]", "a: b", "ñ, é"]), min_size=1))
def test_a_repeated_list_flag_keeps_every_value(queries):
    assert parse(Lists, [word for query in queries for word in ("--query", query)], None).query == queries


def test_lists_add_up_however_they_are_written_and_a_later_number_wins():
    flags = "--query a b --query [c,d] --sizes 1 2 --sizes [1e-3] --seed 1 --seed 2"
    assert parse(Lists, flags.split(), None) == Lists(["a", "b", "c", "d"], (1, 2, 0.001), 2)
