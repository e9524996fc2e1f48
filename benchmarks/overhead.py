"""What Ray, the adapter's transfer and logging add to a GDPO step of gdpo_step.py, each timed alone on real actors.

python benchmarks/overhead.py
"""

import statistics
import tempfile
from pathlib import Path
from typing import Any

from timing import rounds, spread
from workloads import write_long_questions, write_moss

from actors.monitoring import Monitor
from earwitness.qa.rewards import Rewards
from earwitness.qa.rollouts import roll_out
from earwitness.runs.checkpoints import save_checkpoint
from earwitness.runs.folder import Run
from earwitness.runs.metrics import Metrics
from jobs.cli import parse
from trainers.gdpo import train_gdpo
from trainers.inputs import Inputs
from trainers.settings import GdpoSettings
from trainers.training import OUTPUTS, ROLLOUTS, Training, hire_for_training

STEPS = 6


def echo(_: Any, payload: Any) -> Any:
    return payload


def main() -> None:
    with tempfile.TemporaryDirectory() as folder:
        write_moss(Path(folder, "model"))
        write_long_questions(Path(folder), STEPS)
        flags = f"""--model {folder}/model --train {folder}/questions.jsonl --out {folder}/run --questions_per_step 1
            --sampling.max_tokens 2 --compute.device cpu --rewards {{"{Path(__file__).parent}/rewards.py:noise":1}}"""
        settings = parse(GdpoSettings, flags.split(), None)
        inputs = Inputs.load(settings)
        with Run.open("adqa_gdpo", settings, {}, OUTPUTS) as run, hire_for_training(inputs, settings) as crew:
            training = Training(run, crew, inputs, settings)
            train_gdpo(training, Rewards(settings.rewards), settings, STEPS)
            steps, learners = [row["time/step"] for row in training.metrics.records[1:]], training.learners
            groups = crew.engines.ask(0, roll_out, [(inputs.train[0], 0)], settings.prompt, settings.sampling, None)
            again, figures = Metrics(run, STEPS, Monitor(run.location)), training.metrics.records[-1]
            rollouts = run.read_records(ROLLOUTS)[:1]

            def log() -> None:
                again.log(STEPS, figures)
                run.append(ROLLOUTS, rollouts)

            parts = {
                "Ray's calls": lambda: [pool.ask(0, echo, groups) for pool in (crew.engines, learners.pool)],
                "The adapter's transfer": lambda: crew.engines.ask(0, "use", learners.publish()),
                "Logging": log,
                "A checkpoint, every tenth step": lambda: save_checkpoint(run, learners.checkpoint(STEPS)),
            }
            seconds = {name: rounds(work, 7) for name, work in parts.items()}
    for name, times in ({"A step": steps} | seconds).items():
        print(f"{name}: {spread(times)}")
    *each, checkpoint = map(statistics.median, seconds.values())
    print(f"Together: {(sum(each) + checkpoint / 10) / statistics.median(steps):.1%} of a step")


if __name__ == "__main__":
    main()
