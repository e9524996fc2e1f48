"""A few of the faults of tests/faults.py, signals, and a full disk."""

import contextlib
import random
import subprocess
from pathlib import Path

import numpy as np
import pytest

from earwitness.errors import UserError
from earwitness.runs.checkpoints import latest_checkpoint
from earwitness.runs.folder import Run
from jobs import adqa_gdpo
from tests.faults import JOBS, STEPS_A_FAULT, gdpo_flags, survive, undisturbed
from tests.helpers import ON_CPU

FAULTS = {
    "adqa_gdpo": [("engine", "training"), ("learner", "training"), ("driver", "saving"), ("SIGTERM", "training")],
    "uvcom_train": [("worker", "saving"), ("Ctrl-C", "training")],
}


@pytest.mark.parametrize("name", FAULTS)
def test_a_disturbed_run_ends_as_an_undisturbed_one(name, tmp_path):
    flags = JOBS[name](tmp_path, STEPS_A_FAULT * (len(FAULTS[name]) + 2), 1)
    disturbed = survive(name, flags, tmp_path, FAULTS[name], random.Random(0))
    np.testing.assert_equal(disturbed, undisturbed(name, flags, tmp_path))
    assert "Starting again from the last checkpoint" in (tmp_path / "disturbed.log").read_text()


@pytest.fixture
def small_disk(tmp_path):
    disk = tmp_path / "disk"
    disk.mkdir()
    if subprocess.run(["mount", "-t", "tmpfs", "-o", "size=16m", "tmpfs", disk], capture_output=True).returncode:
        pytest.skip("needs the right to mount a small disk")
    yield disk
    subprocess.run(["umount", "--lazy", disk], check=True)


def fill_the_disk_after_a_checkpoint(attempt):
    """A reward, since that runs on the driver in every step."""
    disk = Path(attempt.question.clip.path).parent / "disk"
    if list(disk.glob("checkpoints/step-*")):
        with contextlib.suppress(OSError), (disk / "ballast").open("ab") as file:
            file.write(bytes(16 << 20))
    return 0


def test_a_full_disk_is_a_clear_error_that_keeps_the_last_checkpoint(cluster, small_disk, tmp_path):
    rewards = f'{{"accuracy": 1, "{__file__}:fill_the_disk_after_a_checkpoint": 1}}'
    with pytest.raises(UserError, match=r"Cannot write .*: No space left on device\. Earlier files are intact"):
        adqa_gdpo.main([*gdpo_flags(tmp_path, 12, 1), "--rewards", rewards, "--out", str(small_disk), *ON_CPU])
    assert [path.name for path in (small_disk / "checkpoints").iterdir()] == ["step-00000003.safetensors"]
    assert latest_checkpoint(Run(str(small_disk), small_disk)).step == 3
