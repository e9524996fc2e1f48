import importlib.metadata
import re
import subprocess
import sys

from packaging.requirements import Requirement
from packaging.utils import canonicalize_name

from tests.helpers import ROOT

HIDING = """import runpy, sys
script, hidden, *flags = sys.argv[1:]
sys.modules.update({name: None for name in hidden.split() if name not in sys.modules})
sys.argv, sys.path[0] = [script, *flags], script.rpartition("/")[0]
runpy.run_path(script, run_name="__main__")"""


def installed_with(*names):
    found, waiting = set(), list(names)
    while waiting:
        if (name := canonicalize_name(waiting.pop())) not in found:
            found.add(name)
            needs = map(Requirement, importlib.metadata.requires(name) or ())
            waiting += [need.name for need in needs if not need.marker or need.marker.evaluate({"extra": ""})]
    return found


def test_the_learners_arithmetic_needs_no_other_package_and_its_paths_agree():
    allowed = installed_with("torch", "transformers", "peft")
    modules = importlib.metadata.packages_distributions().items()
    hidden = {name for name, owners in modules if not allowed & set(map(canonicalize_name, owners))}
    hidden -= {path.name for path in ROOT.iterdir()} | {"timing", "shapes"}
    assert {"ray", "deepspeed", "soundfile", "cachetools"} <= hidden
    script = [ROOT / "benchmarks/update.py", " ".join(hidden), "--small", "--tokens", "3", "--groups", "2"]
    printed = subprocess.check_output([sys.executable, "-c", HIDING, *script], text=True)
    differences = [float(found) for found in re.findall(r"gradients differ by (\S+)", printed)]
    assert len(differences) == 2
    assert max(differences) < 1e-4
    assert "failed" not in printed
