"""Digests of questions and of rewards, which stay the same wherever their files are kept."""

import ast
import importlib.util
import sys
import sysconfig
from collections.abc import Iterable, Iterator, Mapping
from importlib.machinery import PathFinder
from pathlib import Path

from earwitness.data import columns, digests
from earwitness.qa.questions import AUDIO_COLUMNS, Question

_OURS = ("actors", "earwitness", "jobs", "trainers", "tune_spaces")


def of_questions(questions: Iterable[Question]) -> str:
    """Of their sound, and of every column that is read."""
    rows = (
        [q.id, q.clip.digest, q.text, q.choices, sorted(q.gold), q.source, q.kind, q.reasoning, q.group]
        + ([] if q.is_simple else [[clip.digest for clip in q.later_clips], q.inline_clips, q.system])
        for q in questions
    )
    return digests.of_values(list(map(digests.of_values, rows)))


def columns_digest(questions: Iterable[Question]) -> str:
    """Of all that a custom reward can read in their columns, but for where the audio is kept."""
    return digests.of_values([columns.digest(columns.leave_out(q.columns, AUDIO_COLUMNS)) for q in questions])


def of_rewards(weights: Mapping[str, float]) -> dict[str, float]:
    """The weights, with a digest of each custom reward's code in place of its file or module."""
    known: dict[str, float] = {}
    for name, weight in weights.items():
        module, _, function = name.rpartition(":")
        key = f"{digests.of_values(sorted(digests.of_files(_code_of(module))))}:{function}" if module else name
        known[key] = known.get(key, 0) + weight
    return known


def _code_of(module: str) -> list[str]:
    """Its file and those that it imports, at any depth, from its own package or from outside the installed ones."""
    waiting = [(module, "")] if module.endswith(".py") else list(_files_along(module))
    own, seen = module.partition(".")[0], set()
    while waiting:
        path, package = waiting.pop()
        if path in seen:
            continue
        seen.add(path)
        for name in _imports(path, package) if path.endswith(".py") else ():
            top = name.partition(".")[0]
            if top not in _OURS and top not in sys.stdlib_module_names:
                waiting += [found for found in _files_along(name) if top == own or not _is_installed(found[0])]
    return list(seen)


def _imports(path: str, package: str) -> Iterator[str]:
    """Any name that may be a module, in functions too."""
    for node in ast.walk(ast.parse(Path(path).read_bytes())):
        if isinstance(node, ast.Import):
            yield from (alias.name for alias in node.names)
        elif isinstance(node, ast.ImportFrom) and node.level <= len(package.split(".")) * bool(package):
            base = importlib.util.resolve_name("." * node.level + (node.module or ""), package)
            yield from (f"{base}.{alias.name}" for alias in node.names)


def _files_along(name: str) -> Iterator[tuple[str, str]]:
    """The file and the package of `a`, `a.b` and `a.b.c`, as far as those are modules. This imports none of them."""
    top, *rest = name.split(".")
    module = sys.modules.get(top)
    spec, prefix = getattr(module, "__spec__", None) if module else importlib.util.find_spec(top), top
    while spec:
        folders = list(spec.submodule_search_locations or ())
        if spec.has_location and spec.origin:
            yield spec.origin, prefix if folders else prefix.rpartition(".")[0]
        if not (rest and folders):
            return
        prefix += f".{rest[0]}"
        spec = PathFinder.find_spec(rest.pop(0), folders)


def _is_installed(path: str) -> bool:
    return "site-packages" in Path(path).parts or path.startswith(sysconfig.get_path("purelib"))
