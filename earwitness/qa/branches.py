"""Which rows of scores are of one base model. A model is known by its content, whatever path it was given by."""

import os
import posixpath
from collections.abc import Sequence
from dataclasses import replace

from earwitness.data import storage
from earwitness.models.sources import Source
from earwitness.qa import format_1
from earwitness.qa.scores import Scores
from earwitness.runs.provenance import stored_config

Member = dict[str, Scores]
"""One file's rows, by id."""


def name_branches(locations: Sequence[str], members: Sequence[Member]) -> list[Member]:
    """The members, with one name for each base model: the first that it was given by."""
    models = [dict.fromkeys((row.model, row.model_digest) for row in member.values()) for member in members]
    old = [(n, name) for n, own in enumerate(models) for name, digest in own if not digest]
    named = {name: digest for own in models for name, digest in own if digest}
    found = _identify({(n, name): _recorded_hash(locations[n]) for n, name in old}, named) if old else {}
    names: dict[str, str] = {}
    for n, own in enumerate(models):
        for name, digest in own:
            identity = digest or found[n, name]
            names.setdefault(identity, f"{name} ({identity[:8]})" if name in names.values() else name)
    return [
        {key: replace(row, model=names[row.model_digest or found[n, row.model]]) for key, row in member.items()}
        for n, member in enumerate(members)
    ]


def _identify(hashes: dict[tuple[int, str], str | None], named: dict[str, str]) -> dict[tuple[int, str], str]:
    """Rows of format 1, or from another tool, have only a name. Their run may have recorded a hash of format 1.

    A folder that one of the names still leads to ties such a hash to a digest. `named` are the other rows' digests.
    """
    names = dict.fromkeys([*(name for _, name in hashes), *named])
    if len(names) == 1 and len(set(hashes.values()) - {None}) <= 1 and not named:
        return {key: key[1] for key in hashes}  # One model, so no weights need be read.
    folders = {name: Source.find(name) for name in names if os.path.isfile(f"{name}/config.json")}
    hash_now = {name: format_1.of_model(source) for name, source in folders.items()}
    digest_of = {hash_now[name]: source.digest for name, source in folders.items()}
    hash_by_name = {name: recorded for (_, name), recorded in hashes.items() if recorded}

    def identity(name: str, recorded: str | None) -> str:
        if name in folders and recorded in (None, hash_now[name]):
            return folders[name].digest
        if (recorded := recorded or hash_by_name.get(name)) in digest_of:
            return digest_of[recorded]
        return (name not in folders and named.get(name)) or recorded or name

    return {(n, name): identity(name, recorded) for (n, name), recorded in hashes.items()}


def _recorded_hash(scores: str) -> str | None:
    origin = (stored_config(posixpath.dirname(storage.absolute(scores))) or {}).get("provenance", {})
    return origin["inputs"]["model"] if (origin.get("job"), origin.get("format")) == ("adqa_answer", 1) else None
