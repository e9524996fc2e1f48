"""Tune boundary refinement for dev mAP, on stored windows and saliency."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from functools import partial
from typing import Any

from earwitness.data import digests, storage
from earwitness.moments.annotations import Query, fingerprint, read_annotations
from earwitness.moments.predictions import RAW, Prediction, read_unrefined
from earwitness.moments.refinement import Refinement, refine
from earwitness.moments.scoring import retrieval_metrics
from earwitness.qa import format_1
from earwitness.runs.folder import Record, Run
from earwitness.settings import INPUT, OUTPUT, as_dict
from tune_spaces.outcome import OUTPUTS, conclude
from tune_spaces.space import read_space, vary
from tune_spaces.stored import StoredSweep, deal_folds, search_grid

SPACE = {f"refinement.{name}": {"low": 0, "high": 0.1, "step": 0.01} for name in ("alpha", "beta")}


@dataclass(frozen=True, kw_only=True)
class Settings(StoredSweep):
    predictions: str = field(metadata=INPUT)
    """The unrefined.jsonl of a retrieval job, or the folder that holds it."""
    annotations: str = field(metadata=INPUT)
    """The annotations of the predicted queries, with their true windows."""
    space: dict[str, Any] = field(default_factory=SPACE.copy)
    """The values to try for any of the refinement settings, each as a list or as {low, high, step}."""
    refinement: Refinement = field(default_factory=Refinement)
    out: str = field(default="runs/sweep_refinement", metadata=OUTPUT)
    """Where results go: a folder or an fsspec URI. Repeat the command to resume."""


def sweep(settings: Settings) -> Record:
    space = read_space(settings.space, settings, ["refinement"])
    queries = read_annotations(settings.annotations, need_windows=True)
    location = storage.file_in(settings.predictions, RAW)
    raw = read_unrefined(location, queries)
    folds = deal_folds(queries, lambda query: query.recording, settings)
    inputs = {"annotations": fingerprint(queries), "predictions": digests.of_file(location)}

    def hashes() -> Record:
        return inputs | {"predictions": format_1.of_file(location)}

    with Run.open("sweep refinement", settings, inputs, OUTPUTS, hashes) as run:
        if run.summary:
            return run.summary
        evaluate = partial(measure, raw, folds)
        ledger, scores = search_grid(run, "refinement", settings, space, evaluate, list(map(len, folds)))
        best = vary(settings, ledger.best().point)
        return conclude(run, ledger, "mAP", {"refinement": as_dict(best.refinement)}, scores)


def measure(raw: Mapping[str, Prediction], folds: Sequence[Sequence[Query]], settings: Settings) -> Record:
    refined = refine(raw, settings.refinement)
    whole, *parts = (
        retrieval_metrics(some, refined)["mAP"] for some in ([query for fold in folds for query in fold], *folds)
    )
    return {"score": whole, "folds": parts}
