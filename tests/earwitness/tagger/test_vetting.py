"""The checks alone. tests/actors/test_analyzers.py loads sound models through them."""

import os
import pickle
import subprocess
import sys

import pytest
import torch
import yaml

from earwitness.tagger.vetting import UnsafeModel, vetted_speechbrain
from tests.analyzer_models import ECAPA
from tests.helpers import ROOT


@pytest.mark.parametrize(
    "tag", ["!apply:os.mkdir", "!new:custom.Model", "!!python/object/apply:os.mkdir", "!include:a"]
)
def test_speechbrain_may_build_only_ecapas_own_parts(tmp_path, tag):
    (tmp_path / "hyperparams.yaml").write_text(ECAPA)
    assert vetted_speechbrain(str(tmp_path)) == tmp_path
    (tmp_path / "hyperparams.yaml").write_text(f"{ECAPA}more: {tag} [ran]")
    with pytest.raises(UnsafeModel, match=tag.strip("!")):
        vetted_speechbrain(str(tmp_path))


class Trap:
    def __init__(self, path):
        self.path = path

    def __reduce__(self):
        return os.mkdir, (self.path,)


VET = """import sys
from earwitness.tagger.vetting import vetted_pyannote
for folder in sys.argv[1:]:
    try:
        print("passed", vetted_pyannote(folder).name)
    except Exception as error:
        print(type(error).__name__)"""


def test_pyannote_may_load_only_its_own_pipeline_and_plain_weights(tmp_path):
    """In another process, since pyannote imports SpeechBrain, whose lazy modules trip Hypothesis."""
    parts = {name: f"$model/{name}" for name in ("segmentation", "embedding", "plda")}
    pipeline = {"name": "pyannote.audio.pipelines.SpeakerDiarization", "params": parts}
    weights = {"pyannote.audio": {"architecture": {"module": "pyannote.audio.models.segmentation.PyanNet"}}}
    cases = [
        ({}, {}),
        ({}, {"state_dict": Trap(str(tmp_path / "ran"))}),
        ({"name": "subprocess.Popen"}, {}),
        ({"params": parts | {"embedding": "someone/speechbrain"}}, {}),
        ({}, {"pyannote.audio": {"architecture": {"module": "this"}}}),
        ({}, {"hyper_parameters": {"_instantiator": "os.system"}}),
    ]
    for number, (config, stored) in enumerate(cases):
        for part in ("segmentation", "embedding"):
            (tmp_path / f"{number}/{part}").mkdir(parents=True)
            torch.save(weights | stored, tmp_path / f"{number}/{part}/pytorch_model.bin")
        (tmp_path / f"{number}/config.yaml").write_text(yaml.safe_dump({"pipeline": pipeline | config}))
    folders = [tmp_path / str(number) for number in range(len(cases))]
    printed = subprocess.check_output([sys.executable, "-c", VET, *folders], cwd=ROOT, text=True)
    assert printed.splitlines()[-6:] == ["passed 0", pickle.UnpicklingError.__name__, *["UnsafeModel"] * 4]
    assert not (tmp_path / "ran").exists()
