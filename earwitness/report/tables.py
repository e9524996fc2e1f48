"""A table of text, for the terminal, Markdown and LaTeX. In each of them, a cell's text stays text."""

import re
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import TypeVar

Cell = TypeVar("Cell")

_LATEX = {character: f"\\{character}" for character in "&%$#_{}"} | {
    "\\": r"\textbackslash{}",
    "~": r"\textasciitilde{}",
    "^": r"\textasciicircum{}",
    "<": r"\textless{}",
    ">": r"\textgreater{}",
    "|": r"\textbar{}",
    # A row's end would take these as its own options.
    "[": "{[}",
    "*": "{*}",
}
_MARKDOWN = re.compile(r"[\\`*\[\]<>|&~$]|(?<![^\W_])_|_(?![^\W_])")


@dataclass(frozen=True)
class Table:
    title: str
    header: Sequence[str]
    rows: Sequence[Sequence[str]]
    texts: int
    """How many columns hold text. The rest hold numbers, and are set to the right."""

    def __str__(self) -> str:
        lines = self._lines(str)
        widths = [max(map(len, column)) for column in zip(*lines, strict=True)]
        pads = self._by_column(str.ljust, str.rjust)
        padded = ([pad(cell, width) for pad, cell, width in zip(pads, line, widths, strict=True)] for line in lines)
        return "\n".join([self.title, *(f"  {'  '.join(cells)}".rstrip() for cells in padded)])

    def markdown(self) -> str:
        header, *rows = self._lines(as_markdown)
        lines = [f"| {' | '.join(cells)} |" for cells in (header, self._by_column("---", "---:"), *rows)]
        return "\n".join([f"## {self.title}", "", *lines])

    def latex(self) -> str:
        header, *rows = (rf"{' & '.join(cells)} \\" for cells in self._lines(_as_latex))
        opening = rf"\begin{{tabular}}{{{''.join(self._by_column('l', 'r'))}}}"
        return "\n".join([f"% {self.title}", opening, r"\hline", header, r"\hline", *rows, r"\hline", r"\end{tabular}"])

    def _lines(self, escape: Callable[[str], str]) -> list[list[str]]:
        return [[escape(one_line(cell)) for cell in row] for row in (self.header, *self.rows)]

    def _by_column(self, text: Cell, number: Cell) -> list[Cell]:
        return [text] * self.texts + [number] * (len(self.header) - self.texts)


def one_line(text: str) -> str:
    """Line breaks and control characters, which a terminal would obey, become spaces."""
    return re.sub(r"[\x00-\x1f\x7f-\x9f\u2028\u2029]+", " ", text)


def as_markdown(text: str) -> str:
    return _MARKDOWN.sub(r"\\\g<0>", text)


def _as_latex(text: str) -> str:
    return text.translate(str.maketrans(_LATEX))
