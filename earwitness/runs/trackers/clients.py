"""A run's record in each tracker. Its id is kept in the run's folder, so that a resumed run continues it."""

import json
import os
import posixpath
import time
import uuid
from collections.abc import Callable, Sequence
from typing import Protocol

from earwitness.data import storage
from earwitness.runs.folder import Record, Run
from earwitness.runs.metrics import plain_name

FOLDER = "trackers"
_NEXT_STEP = "earwitness.next_step"


class Client(Protocol):
    next_step: int
    """The first that the record lacks."""

    def send(self, metrics: Sequence[Record], completions: Sequence[Record]) -> None: ...

    def close(self, ending: str) -> None:
        """`ending` is FINISHED, FAILED or KILLED."""


class Wandb:
    def __init__(self, run: Run, project: str, config: Record) -> None:
        import wandb

        place = _place(run, "wandb", lambda: {"project": project, "id": uuid.uuid4().hex})
        here = not storage.is_remote(run.location) and "WANDB_DIR" not in os.environ
        # What it would note of its own process, machine and code says nothing of the training.
        settings = wandb.Settings(
            console="off", disable_git=True, x_disable_meta=True, x_disable_stats=True, x_save_requirements=False
        )
        self.record = wandb.init(
            project=place["project"],
            id=place["id"],
            name=os.environ.get("WANDB_NAME") or posixpath.basename(run.location),
            dir=run.path(FOLDER) if here else None,
            resume="allow",
            settings=settings,
        )
        self.record.config.update(config, allow_val_change=True)
        self.next_step = self.record.step

    def send(self, metrics: Sequence[Record], completions: Sequence[Record]) -> None:
        import wandb

        for row in metrics:
            values = _values(row)
            if completions and row is metrics[-1]:
                # A column must keep one type, which users' ids and references need not.
                values["completions"] = wandb.Table(**_table(completions), allow_mixed_types=True)
            self.record.log(values, step=row["step"], commit=True)
            self.next_step = row["step"] + 1

    def close(self, ending: str) -> None:
        self.record.finish(exit_code=int(ending != "FINISHED"))


class Mlflow:
    def __init__(self, run: Run, project: str, config: Record) -> None:
        from mlflow import MlflowClient
        from mlflow.entities import Param, RunTag

        client = self.client = MlflowClient()

        def create() -> Record:
            found = client.get_experiment_by_name(project)
            experiment = found.experiment_id if found else client.create_experiment(project)
            return {"id": client.create_run(experiment, run_name=posixpath.basename(run.location)).info.run_id}

        self.id = _place(run, "mlflow", create)["id"]
        stored = client.get_run(self.id).data
        self.next_step = int(stored.tags.get(_NEXT_STEP, 0))
        client.update_run(self.id, "RUNNING")
        # MLflow refuses to change a parameter, so a later value is a tag.
        new = [Param(name, str(value)) for name, value in config.items() if name not in stored.params]
        now = [
            RunTag(f"now.{name}", str(value))
            for name, value in config.items()
            if stored.params.get(name, str(value)) != str(value) or f"now.{name}" in stored.tags
        ]
        client.log_batch(self.id, params=new, tags=now, synchronous=True)

    def send(self, metrics: Sequence[Record], completions: Sequence[Record]) -> None:
        from mlflow.entities import Metric

        last, now = metrics[-1]["step"], round(time.time() * 1000)
        if completions:
            self.client.log_dict(self.id, _table(completions), f"completions/step-{last:08}.json")
        points = [Metric(plain_name(name), x, now, row["step"]) for row in metrics for name, x in _values(row).items()]
        self.client.log_batch(self.id, points, synchronous=True)
        self.client.set_tag(self.id, _NEXT_STEP, last + 1, synchronous=True)
        self.next_step = last + 1

    def close(self, ending: str) -> None:
        self.client.set_terminated(self.id, ending)


CLIENTS: dict[str, Callable[[Run, str, Record], Client]] = {"wandb": Wandb, "mlflow": Mlflow}


def _place(run: Run, tracker: str, create: Callable[[], Record]) -> Record:
    name = f"{FOLDER}/{tracker}.json"
    if not run.has(name):
        run.write(name, json.dumps(create()).encode())
    return json.loads(run.read(name))


def _values(row: Record) -> Record:
    return {name: value for name, value in row.items() if name != "step" and value is not None}


def _table(rows: Sequence[Record]) -> Record:
    columns = list(dict.fromkeys(name for row in rows for name in row))
    return {"columns": columns, "data": [[row.get(name) for name in columns] for row in rows]}
