"""What is compared: a run's folder, or a file of answers."""

import json
import posixpath
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property
from os.path import commonprefix
from pathlib import Path
from typing import Any, Literal

from earwitness.data import storage
from earwitness.data.tables import read_table
from earwitness.errors import require
from earwitness.moments.predictions import PREDICTIONS, WINDOWS
from earwitness.qa.questions import ID_COLUMNS
from earwitness.qa.scores import SCORES
from earwitness.qa.submission import ANSWERS, SUBMISSION
from earwitness.runs.folder import SUMMARY, Record, Run
from earwitness.runs.metrics import METRICS
from earwitness.runs.provenance import FORMAT, current_config

Kind = Literal["answers", "rewards", "windows"]
_RESULTS: dict[str, tuple[Kind, tuple[str, ...]]] = {
    **dict.fromkeys(("adqa_gdpo", "adqa_sft"), ("answers", ("dev/after.jsonl",))),
    **dict.fromkeys(("adqa_answer", "adqa_ensemble"), ("answers", (SCORES, ANSWERS))),
    **dict.fromkeys(("gdpo_train", "sft_train"), ("rewards", ("dev/replies_after.jsonl",))),
    **dict.fromkeys(("uvcom_train", "sfabd_train", "moments_find"), ("windows", (PREDICTIONS,))),
}
"""By job: what its results are, and the files that may hold them."""
_RUN_FILES = (SCORES, ANSWERS, SUBMISSION, PREDICTIONS, "dev/before.jsonl", "dev/after.jsonl", "dev/silence.jsonl")


@dataclass(frozen=True)
class Entry:
    name: str
    file: str | None
    """Its results. A run that is unfinished, or had no dev set, has none."""
    config: Record
    """That of the run that wrote it, if one did."""
    folder: str | None = None

    @property
    def job(self) -> str:
        return self.config.get("provenance", {}).get("job", "")

    @cached_property
    def columns(self) -> set[str]:
        rows = read_table(self.file, [*ID_COLUMNS, "question", "qid"]) if self.file else []
        return {name for row in rows for name in row.cells}

    @property
    def kind(self) -> Kind:
        if self.folder:
            return _RESULTS[self.job][0]
        return "windows" if WINDOWS in self.columns else "answers"

    def metrics(self) -> list[Record]:
        return Run(self.folder, Path()).read_records(METRICS) if self.folder else []


def open_entries(locations: Sequence[str]) -> list[Entry]:
    """Each is named by its path, less the folders that all share."""
    paths = list(map(storage.absolute, locations))
    shared = len(commonprefix([path.split("/")[:-1] for path in paths]))  # noqa: RUF071
    names = ["/".join(path.split("/")[shared:]) for path in paths]
    for name in names:
        require(names.count(name) == 1, f"{name} is given twice. Give each run or file once.")
    return list(map(open_entry, names, paths))


def open_entry(name: str, path: str) -> Entry:
    require(storage.exists(path), f"There is no {path}. Give a run's folder, or a file of answers.")
    if not storage.names_in(path):
        own = next((file for file in _RUN_FILES if path.endswith(f"/{file}")), None)
        return Entry(name, path, _config(path.removesuffix(f"/{own}")) if own else {})
    config = _config(path)
    job = config.get("provenance", {}).get("job")
    require(job in _RESULTS, f"{path} is no run of {', '.join(_RESULTS)}. Give one, or a file of answers in it.")
    files = [posixpath.join(path, file) for file in _RESULTS[job][1]] * storage.exists(f"{path}/{SUMMARY}")
    return Entry(name, next(filter(storage.exists, files), None), config, path)


def differing_settings(entries: Sequence[Entry]) -> list[list[str]]:
    """A setting's name, and its value in each entry. That other jobs or versions lack a setting is no difference."""
    settings = [_settings(entry.config) for entry in entries]
    makers = [(entry.job, entry.config.get("provenance", {}).get("format")) for entry in entries]
    differing: dict[str, list[str]] = {}
    for name in dict.fromkeys(name for own in settings for name in own):
        having = {maker for maker, own in zip(makers, settings, strict=True) if name in own}
        values = {own.get(name) for maker, own in zip(makers, settings, strict=True) if maker in having}
        if len(values) > 1:
            differing[name] = [own.get(name, "-") for own in settings]
    return [[name, *values] for name, values in differing.items() if not _goes_without_saying(name, differing)]


def _goes_without_saying(name: str, differing: dict[str, list[str]]) -> bool:
    """An input with another path is expected to have another content."""
    return name.endswith(" (content)") and name.removesuffix(" (content)") in differing


def _settings(config: Record) -> dict[str, str]:
    if not config:
        return {}
    origin = config["provenance"]
    # Digests of format 1 were made otherwise, and would differ where the content does not.
    contents = {f"{name} (content)": x for name, x in origin["inputs"].items() if origin["format"] == FORMAT}
    own = {name: value for name, value in config.items() if name not in ("provenance", "out")}
    return dict(_flattened({"job": origin["job"]} | own | contents))


def _flattened(values: Record, prefix: str = "") -> Iterator[tuple[str, str]]:
    for name, value in values.items():
        if isinstance(value, dict) and value:
            yield from _flattened(value, f"{prefix}{name}.")
        else:
            yield f"{prefix}{name}", _text(value)


def _text(value: Any) -> str:
    if isinstance(value, float) and value.is_integer():
        value = int(value)
    return value if isinstance(value, str) else json.dumps(value, ensure_ascii=False, default=str)


def _config(folder: str) -> Record:
    config = current_config(folder) or {}
    newer = config and config["provenance"]["format"] > FORMAT
    require(not newer, f"A newer Earwitness wrote {folder}. Upgrade this one.")
    return config
