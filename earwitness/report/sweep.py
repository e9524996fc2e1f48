"""A sweep's plot: a map for two settings, and otherwise the score against each."""

from collections.abc import Sequence
from typing import Any

from earwitness.report.media import COLOURS, Chart
from earwitness.runs.trials import Trial


def plot_trials(trials: Sequence[Trial], best: Trial, metric: str) -> bytes:
    """The star is the best trial. A cross is one that was stopped early, at the score that it had reached."""
    scored, names, chart = [trial for trial in trials if trial.results], list(best.point), Chart()
    places = {name: _places([trial.point[name] for trial in scored]) for name in names}
    scores, top = [trial.score for trial in scored], scored.index(best)
    panels = [(*names,)] if len(names) == 2 else [(name, metric) for name in names]
    with chart.drawing(5.5, 4 * len(panels), len(panels)) as drawn:
        for axes, (across, up) in zip(drawn if len(panels) > 1 else [drawn], panels, strict=True):
            xs, ys = places[across], places.get(up, scores)
            for state, marker in (("complete", "o"), ("stopped", "x")):
                own = [index for index, trial in enumerate(scored) if trial.state == state]
                shades = {"c": [scores[i] for i in own], "vmin": min(scores), "vmax": max(scores)}
                colour = shades if up in places else {"color": COLOURS[0]}
                if own:
                    dots = axes.scatter([xs[i] for i in own], [ys[i] for i in own], 60, marker=marker, **colour)
            axes.plot(xs[top], ys[top], "*", color=COLOURS[4], markersize=15, markeredgecolor="white")
            axes.set(xlabel=across, ylabel=up)
            if up in places:
                axes.figure.colorbar(dots, label=metric)
    return chart.svg


def _places(values: list[Any]) -> list[Any]:
    return values if all(type(value) in (int, float) for value in values) else list(map(str, values))
