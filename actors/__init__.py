"""Everything that touches Ray, vLLM or DeepSpeed."""

import os

QUIET = {"RAY_USAGE_STATS_ENABLED": "0", "VLLM_NO_USAGE_STATS": "1", "PYANNOTE_METRICS_ENABLED": "0"}
"""Telemetry that is on by default. Every driver and every worker imports this package before it uses them."""

os.environ.update(QUIET)
# Under `uv run`, Ray would replay `uv run` in every worker. It reads this when it is imported.
os.environ.setdefault("RAY_ENABLE_UV_RUN_RUNTIME_ENV", "0")
# An actor that cannot load fails again on its next call, which reports it. Ray would print it first as well.
os.environ.setdefault("RAY_IGNORE_UNHANDLED_ERRORS", "1")
