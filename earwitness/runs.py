"""The one run-folder class. The same command on the same folder resumes; nothing of a user's is replaced."""

import importlib.metadata
import json
import tempfile
import time
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager
from pathlib import Path
from typing import Any

import filelock
import yaml

from earwitness import storage
from earwitness.errors import UserError, require
from earwitness.settings import as_dict, fixed_settings
from earwitness.tables import json_lines

FORMAT = 1
CONFIG, SUMMARY, REPORT = "config.yaml", "summary.json", "report.html"
UPLOAD_EVERY_SECONDS = 120
_PACKAGES = ("earwitness", "torch", "transformers", "peft", "deepspeed", "ray", "vllm")

Record = dict[str, Any]


class Run:
    """A folder or URI. Whole files are written at once. Logs grow in `local`, and `sync` uploads them."""

    def __init__(self, location: str, local: Path) -> None:
        self.location, self.local = location, local

    @classmethod
    @contextmanager
    def open(cls, job: str, settings: Any, inputs: Mapping[str, Any], outputs: Sequence[str]) -> Iterator["Run"]:
        """Claim `settings.out`. `inputs` are hashes of what the job reads; `outputs` are the names it writes."""
        location = storage.absolute(settings.out)
        with ExitStack() as stack:
            if storage.is_remote(location):
                run = cls(location, Path(stack.enter_context(tempfile.TemporaryDirectory())))
            else:
                run = cls(location, Path(location))
                stack.enter_context(_lock(run.local))
            run._claim(job, settings, inputs, [*outputs, SUMMARY, REPORT])
            yield run

    def path(self, name: str) -> str:
        return f"{self.location}/{name}"

    def has(self, name: str) -> bool:
        return storage.exists(self.path(name))

    def read(self, name: str) -> bytes:
        return storage.read_bytes(self.path(name))

    def write(self, name: str, content: bytes) -> None:
        storage.write_bytes(self.path(name), content)

    def read_records(self, name: str) -> list[Record]:
        """The whole lines of a JSONL file. A kill can leave half a line at the end of a log."""
        return [json.loads(line) for line in self.read(name).split(b"\n")[:-1]] if self.has(name) else []

    @property
    def summary(self) -> Record | None:
        """It is written last, so it marks a finished run."""
        return json.loads(self.read(SUMMARY)) if self.has(SUMMARY) else None

    def finish(self, summary: Record) -> Record:
        self.write(SUMMARY, json.dumps({"format": FORMAT, **summary}, indent=2).encode())
        return json.loads(self.read(SUMMARY))

    def start_log(self, name: str, records: Iterable[Record]) -> None:
        storage.write_bytes(str(self.local / name), json_lines(records))

    def append(self, name: str, records: Iterable[Record]) -> None:
        with storage.writing(self.local / name), (self.local / name).open("ab") as file:
            file.write(json_lines(records))

    def sync(self, *names: str) -> None:
        if storage.is_remote(self.location):
            for name in names:
                self.write(name, (self.local / name).read_bytes())

    def stage(
        self,
        name: str,
        produce: Callable[[int], Iterable[list[Record]]],
        complete: Callable[[list[Record]], None] = lambda records: None,
    ) -> list[Record]:
        """The records of a JSONL file. Until it is whole, `produce(records so far)` gives batches of the rest.

        `complete` may then add to the records whatever depends on all of them.
        """
        if self.has(name):
            return self.read_records(name)
        unfinished = f"{name}.unfinished"
        records, uploaded = self.read_records(unfinished), time.monotonic()
        self.start_log(unfinished, records)
        for batch in produce(len(records)):
            records += batch
            self.append(unfinished, batch)
            if time.monotonic() - uploaded > UPLOAD_EVERY_SECONDS:
                self.sync(unfinished)
                uploaded = time.monotonic()
        complete(records)
        self.write(name, json_lines(records))
        if self.has(unfinished):
            storage.remove(self.path(unfinished))
        return records

    def _claim(self, job: str, settings: Any, inputs: Mapping[str, Any], outputs: Sequence[str]) -> None:
        present = [name for name in storage.names_in(self.location) if name.removesuffix(".unfinished") in outputs]
        stored = self._stored_config()
        if stored is None:
            taken = present + [CONFIG] * self.has(CONFIG)
            require(not taken, f"{self.location} holds {', '.join(taken)}, not from a run. Choose another --out.")
        else:
            provenance = stored["provenance"]
            require(provenance["format"] <= FORMAT, f"A newer Earwitness wrote {self.location}. Upgrade this one.")
            require(provenance["job"] == job, f"{self.location} is a run of {provenance['job']}. Choose another --out.")
            if present:  # With nothing stored yet, a corrected command may take the folder over.
                then = fixed_settings(settings, stored) | provenance["inputs"]
                self._refuse_changes(then, fixed_settings(settings, as_dict(settings)) | dict(inputs))
        provenance = {"format": FORMAT, "job": job, "inputs": dict(inputs), "packages": _versions()}
        config = as_dict(settings) | {"provenance": provenance}
        self.write(CONFIG, yaml.safe_dump(config, sort_keys=False, allow_unicode=True).encode())

    def _stored_config(self) -> Record | None:
        try:
            stored = yaml.safe_load(self.read(CONFIG)) if self.has(CONFIG) else None
        except yaml.YAMLError:
            return None
        return stored if isinstance(stored, dict) and "provenance" in stored else None

    def _refuse_changes(self, then: Record, now: Record) -> None:
        changes = [f"  {key}: was {then[key]!r}, now {now.get(key)!r}" for key in then if then[key] != now.get(key)]
        if changes:
            heading = f"{self.location} holds a run with other settings or inputs:"
            raise UserError("\n".join([heading, *changes, "Restore them to resume, or choose another --out."]))


@contextmanager
def _lock(folder: Path) -> Iterator[None]:
    try:
        folder.mkdir(parents=True, exist_ok=True)
        lock = filelock.FileLock(folder / ".lock").acquire(blocking=False)
    except filelock.Timeout as error:
        raise UserError(f"Another job is writing to {folder}. Wait for it, or choose another --out.") from error
    except OSError as error:
        raise UserError(f"Cannot write to {folder}: {error.strerror}. Choose another --out.") from error
    with lock:
        yield


def _versions() -> dict[str, str]:
    found = (next(iter(importlib.metadata.distributions(name=name)), None) for name in _PACKAGES)
    return {name: package.version for name, package in zip(_PACKAGES, found, strict=True) if package}
