"""Kill parts of running jobs at seeded random moments. Each run must end with an undisturbed one's weights.

python -m tests.faults --seed 0
"""

import argparse
import os
import random
import signal
import tempfile
import time
from functools import partial
from pathlib import Path

import numpy as np
import safetensors.numpy

from tests.helpers import MODEL, read_jsonl, write_tiny_questions
from tests.moments import write_retrieval_data
from tests.processes import Job, guarded

TITLES = {"engine": "ray::engine", "learner": "ray::learner", "worker": "ray::raytrainworker"}
MOMENTS = ("starting", "training", "saving")
STEPS_A_FAULT = 10


def gdpo_flags(folder, steps, learners):
    return f"""--model {MODEL} --train {write_tiny_questions(folder)} --dev {folder}/questions.jsonl --steps {steps}
        --learners {learners} --questions_per_step 3 --sampling.completions 4 --sampling.max_tokens 4 --lora.rank 64
        --optimizer.learning_rate 1e-3 --reporting.dev_every 4 --reporting.checkpoint_every 3 --compute.device cpu
        --overlap --dynamic_sampling --rewards {{"accuracy":1,"tests.helpers:noise":0.5}}""".split()


def uvcom_flags(folder, epochs, workers):
    annotations, features = write_retrieval_data(folder)
    return f"""--train {annotations} --dev {annotations} --features {features} --epochs {epochs} --workers {workers}
        --batch 3 --uvcom.width 32 --uvcom.heads 2 --uvcom.feed_forward 512 --uvcom.encoder_layers 1
        --uvcom.decoder_layers 1 --uvcom.moments 4 --compute.device cpu""".split()


JOBS = {"adqa_gdpo": gdpo_flags, "uvcom_train": uvcom_flags}


def outcome(out):
    """The last checkpoint, which has the weights and Adam's moments, and every figure that is not a time."""
    figures = read_jsonl(out / "metrics.jsonl")
    return (
        safetensors.numpy.load_file(max((out / "checkpoints").glob("step-*"))),
        [{name: x for name, x in row.items() if not name.startswith(("time/", "speed/"))} for row in figures],
        [read_jsonl(path) for path in out.glob("rollouts.jsonl")],
    )


def survive(name, flags, folder, faults, rng):
    """Run a job to its end through `faults`, each a victim and a moment, starting its driver again when needed."""
    out = folder / "disturbed"

    def start():
        return Job.of(name, [*flags, "--out", out], folder / "disturbed.log", guarded(folder))

    job = start()
    try:
        for victim, moment in faults:
            if strike(job, out, victim, moment, rng):
                job = start()
        job.ends_with(0)
    finally:
        job.__exit__()
    assert not (folder / "guard.log").exists()
    assert not list(out.glob("checkpoints/.*"))
    return outcome(out)


def strike(job, out, victim, moment, rng):
    """True if the driver has to be started again."""

    def saved(pattern, besides=frozenset()):
        return set(out.glob(f"checkpoints/{pattern}")) - besides

    if moment == "starting":
        known = set(job.titled(TITLES.get(victim, "ray::")))
        job.until(lambda: set(job.titled(TITLES.get(victim, "ray::"))) - known, every=0.3)
        time.sleep(rng.uniform(0, 3))
    else:
        for _ in range(2):  # The first may be from before the last fault.
            job.until(partial(saved, "step-*", besides=saved("step-*")))
    job.titled()
    target = rng.choice(job.titled(TITLES[victim])) if victim in TITLES else job.process
    frozen = []
    if moment == "training":
        time.sleep(rng.uniform(0, 0.3))
    elif moment == "saving":
        frozen, torn = [job.process, *job.titled(TITLES["worker"])], saved(".*")
        while not freeze_if(job, frozen, partial(saved, ".*", torn)):
            pass
    if victim in ("SIGTERM", "Ctrl-C"):
        os.killpg(target.pid, signal.SIGINT) if victim == "Ctrl-C" else target.terminate()
        job.ends_with(130)
        assert job.output.rstrip().endswith("The same command goes on from what was saved."), job.output[-2000:]
        return True
    target.kill()
    for process in set(frozen) - {target}:
        process.resume()
    if victim == "driver":
        for agent in [*job.titled("ray::dashboardagent"), *job.titled("ray::runtimeenvagent")]:
            agent.kill()  # These two would try for a minute to tell their dead cluster that it has died.
        job.ends_with(-signal.SIGKILL)
    return victim == "driver"


def freeze_if(job, processes, writing):
    """A write takes milliseconds. So stop the writers when one is seen, and look whether it is still under way."""
    job.until(writing, every=0.0002)
    for process in processes:
        process.suspend()
    time.sleep(0.1)
    if caught := writing():
        return caught
    for process in processes:
        process.resume()
    return False


def undisturbed(name, flags, folder):
    with Job.of(name, [*flags, "--out", folder / "calm"], folder / "calm.log", guarded(folder)) as job:
        job.ends_with(0)
    return outcome(folder / "calm")


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--seed", type=int, default=0)
    rng = random.Random(parser.parse_args().seed)
    victims = {"adqa_gdpo": ["engine", "learner", "driver"] * 4, "uvcom_train": ["worker", "driver"] * 4}
    for name, own in victims.items():
        faults = [(victim, MOMENTS[1 + index // len(set(own)) % 2]) for index, victim in enumerate(own)]
        rng.shuffle(faults)
        faults[0] = faults[0][0], "starting"
        with tempfile.TemporaryDirectory() as scratch:
            folder = Path(scratch)
            flags = JOBS[name](folder, STEPS_A_FAULT * (len(faults) + 2), 2)
            np.testing.assert_equal(survive(name, flags, folder, faults, rng), undisturbed(name, flags, folder))
        print(f"{name} ended as if undisturbed, after {len(faults)} kills:", *map(" while ".join, faults), sep="\n  ")


if __name__ == "__main__":
    main()
