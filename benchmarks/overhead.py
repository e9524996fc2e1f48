"""What Ray, the adapter's transfer and logging add to a GDPO step of gdpo_step.py, each timed alone on real actors.

python benchmarks/overhead.py
"""

import statistics
import tempfile
from pathlib import Path
from typing import Any

from timing import rounds, summarise
from workloads import write_long_questions, write_moss

from actors.monitoring import Monitor
from earwitness.runs.checkpoints import save_checkpoint
from earwitness.runs.metrics import METRICS, ROLLOUTS, Metrics
from jobs.cli import parse
from trainers.adqa_settings import GdpoSettings
from trainers.inputs import Inputs
from trainers.rl import train_rl
from trainers.workers import training_workers

STEPS = 6


def echo(_: Any, payload: Any) -> Any:
    return payload


def main() -> None:
    with tempfile.TemporaryDirectory() as folder:
        write_moss(Path(folder, "model"))
        write_long_questions(Path(folder), STEPS)
        flags = f"""--model {folder}/model --train {folder}/questions.jsonl --out {folder}/run --questions_per_step 1
            --mine false --sampling.max_tokens 2 --compute.device cpu
            --rewards {{"{Path(__file__).parent}/rewards.py:noise":1}}"""
        settings = parse(GdpoSettings, flags.split(), None)
        inputs = Inputs.load(settings)
        with inputs.open_run(settings) as run, training_workers(inputs, settings) as workers:
            assert workers.sampler
            task, engines, learner = inputs.task, workers.sampler.pool, workers.learner
            train_rl(run, task, workers.sampler, learner, settings, until=STEPS)
            records, rollouts = run.read_records(METRICS), run.read_records(ROLLOUTS)[:1]
            steps, again = [row["time/step"] for row in records[1:]], Metrics(run, STEPS, Monitor(run.location))
            prompts = [task.prompt(task.sample(task.train[0]))]
            payload = prompts, workers.sampler.submit(prompts, settings.sampling, None).result()

            def log() -> None:
                again.log(STEPS, records[-1])
                run.append(ROLLOUTS, rollouts)

            parts = {
                "Ray's calls": lambda: [pool.ask(0, echo, payload) for pool in (engines, learner.pool)],
                "The adapter's transfer": lambda: engines.ask(0, "sample", [], settings.sampling, learner.publish()),
                "Logging": log,
                "A checkpoint, every tenth step": lambda: save_checkpoint(run, learner.checkpoint(STEPS)),
            }
            seconds = {name: rounds(work, 7) for name, work in parts.items()}
    for name, times in ({"A step": steps} | seconds).items():
        print(f"{name}: {summarise(times)}")
    *each, checkpoint = map(statistics.median, seconds.values())
    print(f"Together: {(sum(each) + checkpoint / 10) / statistics.median(steps):.1%} of a step")


if __name__ == "__main__":
    main()
