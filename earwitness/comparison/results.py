"""Each entry's mean, and its paired difference from the first, overall and by type."""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass, field

import numpy as np

from earwitness.rl.verdict import paired_interval


@dataclass(frozen=True)
class Measured:
    values: dict[str, np.ndarray] = field(default_factory=dict)
    """By metric: [entries, rows], with NaN where an entry has none."""
    types: Sequence[str] = ()
    clusters: Sequence[str] = ()
    notes: Sequence[str] = ()
    percent: bool = True
    """Whether the values run from 0 to 100."""


@dataclass(frozen=True)
class Result:
    metric: str
    type: str
    """Empty for all the rows."""
    run: str
    rows: int
    mean: float
    difference: float | None = None
    """From the first entry, over the rows where both have a value. `low` and `high` are its 95% interval."""
    low: float | None = None
    high: float | None = None


def results_of(names: Sequence[str], measured: Measured) -> list[Result]:
    by_type, clusters = defaultdict(list), np.array(measured.clusters)
    for index, kind in enumerate(measured.types if any(measured.types) else ()):
        by_type[kind or "not given"].append(index)
    scales = {metric: _scales(table, measured.percent) for metric, table in measured.values.items()}
    results = []
    for kind, indices in [("", list(range(len(clusters)))), *sorted(by_type.items())]:
        for metric, table in measured.values.items():
            values = table[:, indices]
            for place, (name, own) in enumerate(zip(names, values, strict=True)):
                if known := int((~np.isnan(own)).sum()):
                    paired = _paired(own, values[0], clusters[indices], scales[metric][place]) if place else ()
                    results.append(Result(metric, kind, name, known, float(np.nanmean(own)), *paired))
    return results


def _scales(table: np.ndarray, percent: bool) -> list[float]:
    """What each entry's values span, with the first's. A type takes that of all rows: its own few may all be equal."""
    pairs = (np.concatenate([own, table[0]]) for own in table)
    known = (pair[~np.isnan(pair)] for pair in pairs)
    return [100 if percent else float(np.ptp(values) if len(values) else 0) or 1 for values in known]


def _paired(own: np.ndarray, first: np.ndarray, clusters: np.ndarray, scale: float) -> tuple[float, ...]:
    if not (both := ~np.isnan(own + first)).any():
        return ()
    differences = (own - first)[both]
    return float(differences.mean()), *paired_interval(differences, clusters[both], scale)
