"""The report's sections for moment retrieval."""

from collections.abc import Mapping, Sequence

import numpy as np

from earwitness.data.audio import SAMPLE_RATE, excerpt
from earwitness.moments.annotations import Query
from earwitness.moments.check import Audio
from earwitness.moments.predictions import Prediction
from earwitness.moments.scoring import iou
from earwitness.report.media import COLOURS, PLAYED_SECONDS, Chart, curves, player
from earwitness.runs.folder import Record

TIMELINES, DRAWN_WINDOWS, NAMED_LEAKS = 8, 3, 5
_HEADLINES = ("R1@0.5", "R1@0.7", "mAP")


def retrieval_curve_names(records: Sequence[Record]) -> list[str]:
    losses = dict.fromkeys(name for row in records for name in row if name.startswith("train/"))
    return ["dev/R1@0.7", "dev/mAP", *losses]


def training_curves(records: Sequence[Record]) -> Record:
    return {"curves": curves(records, retrieval_curve_names(records), "epoch")}


def describe_metrics(summary: Record) -> str:
    if "best" not in summary:
        return ""
    rows = {"latest": "last epoch", "best": f"best epoch ({summary['best_epoch']})", "unrefined": "  unrefined"}
    lines = [f"On {summary['queries']} dev queries".ljust(24) + "".join(f"{name:>9}" for name in _HEADLINES)]
    lines += [
        f"  {label:<22}" + "".join(f"{summary[key][name]:9.1f}" for name in _HEADLINES) for key, label in rows.items()
    ]
    lines.append("The best epoch was chosen on these queries, which flatters it.")
    if leaked := summary.get("leaked"):
        names = ", ".join(leaked[:NAMED_LEAKS]) + ", ..." * (len(leaked) > NAMED_LEAKS)
        count = "1 dev recording is" if len(leaked) == 1 else f"{len(leaked)} dev recordings are"
        lines.append(f"Leak: {count} also in the training set ({names}), so these metrics are too high.")
    return "\n".join(lines)


def moment_sections(
    queries: Sequence[Query], predictions: Mapping[str, Prediction], audio: Mapping[str, Audio]
) -> Record:
    """Timelines spread evenly from the worst top window to the best."""

    def fit(query: Query) -> float:
        top = predictions[str(query.id)].windows[:1]
        return float(iou(top[:, None], np.reshape(query.windows, (1, -1, 2))).max(initial=0))

    ranked = sorted(queries, key=fit)
    shown = [ranked[index] for index in np.unique(np.linspace(0, len(ranked) - 1, TIMELINES).astype(int))]
    return {"timelines": [_timeline(query, predictions[str(query.id)], fit(query), audio) for query in shown]}


def _timeline(query: Query, found: Prediction, fit: float, audio: Mapping[str, Audio]) -> Record:
    chart, low, high = Chart(), found.saliency.min(), found.saliency.max()
    with chart.drawing(10, 2.1) as axes:
        heights = (found.saliency - low) / max(high - low, 1e-9)
        axes.stairs(
            heights,
            np.arange(len(heights) + 1) * found.row_seconds,
            fill=True,
            color="0.7",
            rasterized=len(heights) > 2000,
        )
        lanes = {"true": query.windows} | {f"rank {n}": [w] for n, w in enumerate(found.windows[:DRAWN_WINDOWS], 1)}
        places = -0.25 - 0.35 * np.arange(len(lanes))
        for place, (name, windows) in zip(places, lanes.items(), strict=True):
            bars = [(window[0], window[1] - window[0]) for window in windows]
            axes.broken_barh(bars, (place - 0.12, 0.24), color=COLOURS[2 if name == "true" else 0])
        axes.set_yticks([0.5, *places], ["saliency", *lanes])
        axes.set(xlim=(0, found.duration), ylim=(places[-1] - 0.25, 1.05), xlabel="seconds")
    timeline: Record = {"query": query, "chart": chart.uri, "fit": fit}
    if audio:
        top = found.windows[0, 0] if len(found.windows) else 0
        start = int(np.clip(top - PLAYED_SECONDS / 4, 0, max(0, found.duration - PLAYED_SECONDS)))
        source = audio[query.recording].recording.stored
        timeline |= {"start": start, "audio": player(excerpt(source, SAMPLE_RATE, start, PLAYED_SECONDS))}
    return timeline
