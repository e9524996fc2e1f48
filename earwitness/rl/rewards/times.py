"""Windows of time in a text, and how far two texts' windows overlap."""

import math
import re
from functools import reduce

Window = tuple[float, float]

_TIME = r"(?<![\d.])(?<!\d:)((?:\d{1,3}:){0,2}\d{1,9}(?:\.\d+)?|\.\d+)(?!\d)"
_UNIT = r"(?:\s*+(ms|milliseconds?|min(?:ute)?s?|s|sec(?:ond)?s?)\b)?"
_END = r"""["']?(?:end|offset)\w*+(?: time| at)?["']?\s*+[:=]?"""
_LINK = rf"(?:(?:[,;]|and)?\s*+{_END}|-*>|[-\u2013\u2014~,]|to|and|until|till|through)"
_WINDOW = re.compile(rf"""{_TIME}{_UNIT}["'*]*+\s*+{_LINK}\s*+["'*]*+{_TIME}{_UNIT}""", re.IGNORECASE)


def windows_in(text: str) -> list[Window]:
    """In seconds, from such as `1.5 to 3 s`, `0:04-0:09`, `[[1, 2], [5, 8]]` and `start: 1, end: 2`."""
    windows = [
        (_seconds(start, start_unit or end_unit), _seconds(end, end_unit or start_unit))
        for start, start_unit, end, end_unit in _WINDOW.findall(text)
    ]
    return [(start, end) for start, end in windows if start < end]


def iou(answer: str, reference: str) -> float:
    """The time that both cover, as a share of the time that either covers."""
    given, wanted = windows_in(answer), windows_in(reference)
    union = _covered(given + wanted)
    return max(_covered(given) + _covered(wanted) - union, 0) / union if union else 0.0


def _seconds(time: str, unit: str) -> float:
    value = reduce(lambda total, part: total * 60 + float(part), time.split(":"), 0.0)
    if ":" in time or not unit.lower().startswith("m"):
        return value
    return value * 60 if unit.lower().startswith("min") else value / 1000


def _covered(windows: list[Window]) -> float:
    total, reached = 0.0, -math.inf
    for start, end in sorted(windows):
        total, reached = total + max(end - max(start, reached), 0), max(reached, end)
    return total
