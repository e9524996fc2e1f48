"""Everything that touches Ray, vLLM or DeepSpeed."""

import os

from actors.process import OWN_PROCESS, prepare_process

QUIET = {
    "RAY_USAGE_STATS_ENABLED": "0",
    "RAY_USAGE_STATS_REPORT_URL": "off",  # A head that `ray.init` did not start reports even that it is switched off.
    "VLLM_NO_USAGE_STATS": "1",
    "PYANNOTE_METRICS_ENABLED": "0",
    "HF_HUB_DISABLE_TELEMETRY": "1",
    "DISABLE_SAFETENSORS_CONVERSION": "1",  # For a model with only .bin weights, transformers calls another service.
}
"""Telemetry that is on by default. Every driver and every worker imports this package before it uses them."""

os.environ.update(QUIET)
# Under `uv run`, Ray would replay `uv run` in every worker. It reads this when it is imported.
os.environ.setdefault("RAY_ENABLE_UV_RUN_RUNTIME_ENV", "0")
# Train's watcher for preemptions logs an error of its own at every start, and we resume from checkpoints anyway.
os.environ.setdefault("RAY_TRAIN_ENABLE_PREEMPTION_WATCHER", "0")

if OWN_PROCESS.items() <= os.environ.items():
    prepare_process()
