"""Charts and sounds as data URIs."""

import base64
import colorsys
import io
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from typing import Any

import matplotlib
import numpy as np
from matplotlib.colors import to_hex
from matplotlib.figure import Figure
from matplotlib.ticker import MaxNLocator

from earwitness.data.audio import SAMPLE_RATE, Clip, encode

COLOURS = ("#0072b2", "#e69f00", "#009e73", "#cc79a7", "#d55e00", "#56b4e9")
"""Okabe and Ito's, which colour-blind readers can tell apart."""
PLAYED_SECONDS = 60
_STYLE: Any = {
    "axes.spines.top": False,
    "axes.spines.right": False,
    "font.size": 9,
    "text.parse_math": False,
    "svg.fonttype": "none",
    "font.family": "sans-serif",
}


class Chart:
    svg = b""

    @property
    def uri(self) -> str:
        return _data_uri("image/svg+xml", self.svg)

    @contextmanager
    def drawing(self, width: float, height: float, rows: int = 1) -> Iterator[Any]:
        with matplotlib.rc_context(_STYLE):
            figure, svg = Figure((width, height), layout="tight"), io.BytesIO()
            yield figure.subplots(rows)
            figure.savefig(svg, format="svg", dpi=150)
        self.svg = svg.getvalue()


def curves(records: Sequence[Mapping[str, Any]], names: Sequence[str], unit: str = "step") -> dict[str, str]:
    """A chart by step for each of `names` that was logged, with a running mean over noisy ones."""
    return overlaid_curves([records], names, unit)


def overlaid_curves(runs: Sequence[Sequence[Mapping[str, Any]]], names: Sequence[str], unit: str) -> dict[str, str]:
    """As `curves`, with each run in the colour that its place gives it."""
    charts = {}
    for name in names:
        lines = [[(row["step"], row[name]) for row in records if name in row] for records in runs]
        if any(lines):
            chart = Chart()
            with chart.drawing(3.3, 2.1) as axes:
                for place, points in enumerate(lines):
                    if points:
                        _draw_line(axes, np.array(points, float), colour_at(place))
                axes.set_xlabel(unit)
                axes.xaxis.set_major_locator(MaxNLocator(5, integer=True, steps=[1, 2, 5, 10], min_n_ticks=1))
            charts[name] = chart.uri
    return charts


def colour_at(place: int) -> str:
    """Past our own colours, hues go round by the golden angle, so that no two are the same."""
    return COLOURS[place] if place < len(COLOURS) else to_hex(colorsys.hsv_to_rgb(place * 0.382 % 1, 0.8, 0.5))


def _draw_line(axes: Any, points: np.ndarray, colour: str) -> None:
    if (window := len(points) // 20) < 2:
        axes.plot(*points.T, color=colour, marker="o", markersize=3)
    else:
        axes.plot(*points.T, color=colour, alpha=0.25, linewidth=0.8)
        axes.plot(*(np.convolve(x, np.ones(window) / window, "valid") for x in points.T), color=colour)


def players(clips: Sequence[Clip], seconds: float = PLAYED_SECONDS) -> list[str]:
    """The start of each clip. They share the `seconds`, so that a row of many clips makes the page no larger."""
    return [player(clip.cropped(seconds / len(clips)).load()) for clip in clips]


def player(waveform: np.ndarray) -> str:
    """MP3, which every browser plays."""
    return _data_uri("audio/mpeg", encode(waveform, SAMPLE_RATE, "MP3"))


def _data_uri(kind: str, content: bytes) -> str:
    return f"data:{kind};base64,{base64.b64encode(content).decode()}"
