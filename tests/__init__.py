"""Nothing that a test remembers reaches the user's cache. Downloaded models stay where they are."""

import atexit
import os
import shutil
import tempfile
from pathlib import Path

if "EARWITNESS_TEST_CACHE" not in os.environ:  # The tests' own processes inherit it.
    os.environ.setdefault("HF_HOME", f"{os.environ.get('XDG_CACHE_HOME') or Path.home() / '.cache'}/huggingface")
    os.environ["XDG_CACHE_HOME"] = os.environ["EARWITNESS_TEST_CACHE"] = tempfile.mkdtemp(prefix="earwitness-tests-")
    atexit.register(shutil.rmtree, os.environ["XDG_CACHE_HOME"], ignore_errors=True)
