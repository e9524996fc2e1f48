"""The one run-folder class. The same command on the same folder resumes; nothing of a user's is replaced."""

import json
import logging
import tempfile
import time
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager
from pathlib import Path
from typing import TYPE_CHECKING, Any

import filelock
import yaml

from earwitness.data import storage
from earwitness.data.tables import json_lines
from earwitness.errors import UserError, require
from earwitness.runs import provenance
from earwitness.runs.provenance import CONFIG, FORMAT, RESUMES

if TYPE_CHECKING:
    from earwitness.runs.extension import Extension

log = logging.getLogger(__name__)

SUMMARY, REPORT = "summary.json", "report.html"
EARLIER = "earlier"
"""It keeps the results that a run had before it was extended."""
UPLOAD_EVERY_SECONDS = 120

Record = dict[str, Any]
Digests = Mapping[str, Any]


class Run:
    """A folder or URI. Whole files are written at once. Logs grow in `local`, and `sync` uploads them."""

    def __init__(self, location: str, local: Path) -> None:
        self.location, self.local = location, local

    @classmethod
    @contextmanager
    def open(
        cls,
        job: str,
        settings: Any,
        inputs: Digests,
        outputs: Sequence[str],
        format_1: Callable[[], Digests] | None = None,
        extension: "Extension | None" = None,
    ) -> Iterator["Run"]:
        """Claim `settings.out`. `inputs` are digests of what the job reads; `outputs` are the names it writes.

        For a folder of format 1, `format_1()` gives the hashes of the same inputs as that format made them.
        With `extension`, a rerun may make the run longer.
        """
        location = storage.absolute(settings.out)
        with ExitStack() as stack:
            if storage.is_remote(location):
                run = cls(location, Path(stack.enter_context(tempfile.TemporaryDirectory())))
            else:
                run = cls(location, Path(location))
                stack.enter_context(_lock(run.local))
            written = [*outputs, SUMMARY, REPORT, RESUMES, *[EARLIER] * bool(extension)]
            run._claim(job, settings, inputs, written, format_1 or (lambda: inputs), extension)
            run._follow_move(outputs)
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

    def has_begun(self, stage: str) -> bool:
        return self.has(stage) or self.has(f"{stage}.unfinished")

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

    def _claim(
        self,
        job: str,
        settings: Any,
        inputs: Digests,
        outputs: Sequence[str],
        format_1: Callable[[], Digests],
        extension: "Extension | None",
    ) -> None:
        present = [name for name in storage.names_in(self.location) if name.removesuffix(".unfinished") in outputs]
        config, stored = provenance.new_config(job, settings, inputs), provenance.stored_config(self.location)
        if stored is None:
            taken = present + [CONFIG] * self.has(CONFIG)
            require(not taken, f"{self.location} holds {', '.join(taken)}, not from a run. Choose another --out.")
        else:
            origin = stored["provenance"]
            require(origin["format"] <= FORMAT, f"A newer Earwitness wrote {self.location}. Upgrade this one.")
            require(origin["job"] == job, f"{self.location} is a run of {origin['job']}. Choose another --out.")
        if stored is None or not present:  # With nothing stored yet, a corrected command may take the folder over.
            self.write(CONFIG, yaml.safe_dump(config, sort_keys=False, allow_unicode=True).encode())
            return
        length = {extension.setting: config[extension.setting]} if extension else {}
        self._refuse_changes(settings, inputs, stored | length, format_1)
        record, latest = provenance.resume_record(settings, config, stored), provenance.current_config(self.location)
        if extension and latest and (then := latest[extension.setting]) != (now := config[extension.setting]):
            self._note_resume(record | {"extension": extension.begin(self, then, now)})
        elif self.has(SUMMARY):
            log.info("This run had finished, with the settings in %s.", self.path(CONFIG))
        else:
            self._note_resume(record)

    def _refuse_changes(self, settings: Any, inputs: Digests, stored: Record, format_1: Callable[[], Digests]) -> None:
        then = stored["provenance"]["inputs"]
        if stored["provenance"]["format"] == 1:
            if resumes := self.read_records(RESUMES):  # Its first resume recorded the digests.
                then = resumes[0]["inputs"]
            else:
                inputs = {name: value for name, value in format_1().items() if name in then}
                log.warning("%s is of format 1, which cannot notice every change in its inputs.", self.location)
        if changes := provenance.changes(settings, inputs, stored, then):
            heading = f"{self.location} holds a run with other settings or inputs:"
            raise UserError("\n  ".join([heading, *changes]) + "\nRestore them to resume, or choose another --out.")

    def _note_resume(self, record: Record) -> None:
        earlier = self.read_records(RESUMES)
        if earlier[-1] | record != earlier[-1] if earlier else any(record.values()):
            self.write(RESUMES, json_lines([*earlier, record]))

    def _follow_move(self, outputs: Sequence[str]) -> None:
        """A summary's paths of outputs lead to where the folder is now."""

        def moved(value: Any) -> Any:
            if not (isinstance(value, str) and value == storage.absolute(value)):
                return value
            parts = value.split("/")
            names = ["/".join(parts[start:]) for start, part in enumerate(parts) if part in outputs]
            return next((self.path(name) for name in names if self.has(name)), value)

        if (summary := self.summary) and (now := {key: moved(value) for key, value in summary.items()}) != summary:
            self.finish(now)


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
