import sys

import pytest

from earwitness.rl.rewards import rewards_digest

REWARD_FILES = {
    "own_rewards/__init__.py": "from .main import reward",
    "own_rewards/main.py": "import numpy\ndef reward(_):\n    from own_rewards import parts\n    import own_scale",
    "own_rewards/parts/__init__.py": "from ..deep import X",
    "own_rewards/deep.py": "X = 1",
    "own_scale.py": "SCALE = 1",
    "script.py": "from own_rewards import reward",
}


@pytest.mark.parametrize("name", ["own_rewards:reward", "script.py:reward"])
def test_a_reward_is_its_code_and_the_users_code_that_it_imports(name, tmp_path, monkeypatch):
    for file, text in (REWARD_FILES | {"own_rewards/unrelated.py": ""}).items():
        (tmp_path / file).parent.mkdir(exist_ok=True)
        (tmp_path / file).write_text(text)
    monkeypatch.chdir(tmp_path)
    monkeypatch.syspath_prepend(tmp_path)
    for file in [*REWARD_FILES, "own_rewards/unrelated.py"]:
        before = rewards_digest({"accuracy": 1, name: 0.5})
        (tmp_path / file).write_text((tmp_path / file).read_text() + "\nEDITED = 1")
        counts = file in REWARD_FILES and (file != "script.py" or name.startswith(file))
        assert (rewards_digest({"accuracy": 1, name: 0.5}) != before) == counts, file
    assert "own_rewards" not in sys.modules
