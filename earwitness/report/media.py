"""Charts and sounds as data URIs."""

import base64
import io
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from typing import Any

import matplotlib
import numpy as np
from matplotlib.figure import Figure

from earwitness.data.audio import SAMPLE_RATE, encode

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
    charts = {}
    for name in names:
        if points := [(row["step"], row[name]) for row in records if name in row]:
            steps, values = np.array(points).T
            window, chart = len(steps) // 20, Chart()
            with chart.drawing(3.3, 2.1) as axes:
                if window < 2:
                    axes.plot(steps, values, color=COLOURS[0], marker="o", markersize=3)
                else:
                    axes.plot(steps, values, color=COLOURS[0], alpha=0.25, linewidth=0.8)
                    axes.plot(
                        *(np.convolve(x, np.ones(window) / window, "valid") for x in (steps, values)), color=COLOURS[0]
                    )
                axes.set_xlabel(unit)
            charts[name] = chart.uri
    return charts


def player(waveform: np.ndarray) -> str:
    """MP3, which every browser plays."""
    return _data_uri("audio/mpeg", encode(waveform, SAMPLE_RATE, "MP3"))


def _data_uri(kind: str, content: bytes) -> str:
    return f"data:{kind};base64,{base64.b64encode(content).decode()}"
