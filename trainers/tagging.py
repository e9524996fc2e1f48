"""The tagging stage: questions come back with their routes and with what to say above them."""

from collections import defaultdict
from collections.abc import Collection, Sequence
from dataclasses import replace

from actors.analyzers import run_analyzers
from actors.compute import Compute
from earwitness.qa.questions import Question
from earwitness.tagger.cache import FindingCache
from earwitness.tagger.catalog import Request, Spec, specs
from earwitness.tagger.evidence import NO_REASONING, evidence, request
from earwitness.tagger.routing import Route, is_semantic, route
from earwitness.tagger.settings import Analyzers


def add_evidence(questions: Sequence[Question], settings: Analyzers, compute: Compute) -> list[Question]:
    """An analyzer starts only if a question needs a finding that is not in the cache."""
    cache, routed = FindingCache(settings.cache), _routes(questions, settings)
    spec_of = _pinned(set(routed.values()), settings)
    needs = {index: (spec_of[name], request(name, questions[index])) for index, name in routed.items()}
    found = {need: finding for need in dict.fromkeys(needs.values()) if (finding := cache.get(*need))}
    work: dict[Spec, list[Request]] = defaultdict(list)
    for spec, asked in dict.fromkeys(needs.values()):
        if (spec, asked) not in found:
            work[spec].append(asked)
    for spec, asked, finding in run_analyzers(work, settings.actors, compute) if work else ():
        cache.put(spec, asked, finding)
        found[spec, asked] = finding
    tagged = list(questions)
    for index, name in routed.items():
        tagged[index] = replace(tagged[index], route=name, hint=evidence(name, tagged[index], found[needs[index]]))
    return tagged


def model_digests(questions: Sequence[Question], settings: Analyzers) -> dict[str, str]:
    """By setting, for the models that these questions need. One that is not found has an empty digest."""
    needed = _pinned(set(_routes(questions, settings).values()), settings).values()
    return {f"analyzers.{spec.name}": spec.version.digest for spec in needed if spec.model}


def select_prompts(questions: Sequence[Question]) -> list[Question]:
    """Forbid reasoning on questions about what was said, if no analyzer took them."""
    return [replace(q, hint=NO_REASONING) if not q.route and is_semantic(q.text) else q for q in questions]


def _routes(questions: Sequence[Question], settings: Analyzers) -> dict[int, Route]:
    """Evidence does not say which clip it is of, so a question with several gets none."""
    routes = ((index, route(q.text, q.texts)) for index, q in enumerate(questions) if not q.later_clips)
    return {index: name for index, name in routes if name and name not in settings.without}


def _pinned(routes: Collection[Route], settings: Analyzers) -> dict[Route, Spec]:
    needed = dict.fromkeys(spec for name, spec in specs(settings).items() if name in routes)
    return {name: spec for spec in map(Spec.pinned, needed) for name in spec.routes}
