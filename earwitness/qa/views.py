"""A view is one order of a question's choices."""

import math
import re
import zlib

import numpy as np

from earwitness.qa.questions import Question

_LABEL = r"\(?[A-H]\)?"
_REFERS_TO_OTHERS = re.compile(
    r"(?i:\b(?:all|none|both|neither|either|any|one|two) (?:of )?(?:the )?(?:\w+ )?(?:above|below)\b"
    r"|\b(?:above|previous|preceding|following|first|second|third|last)(?: two| three)? "
    r"(?:options?|choices?|answers?)\b"
    r"|^(?:all|none|both|neither) of (?:these|those|them)\W*$)"
    rf"|(?i:\b(?:options?|choices?|answers?) )(?:{_LABEL}|\d)(?!\w)"
    rf"|^(?i:both |neither |either |only )?{_LABEL}(?:(?:,| ?&|,? (?i:and|or|nor)) ?{_LABEL})+(?i: only| are \w+)?\W*$"
    r"|(?i:^(?:both|neither|either) \(?[a-h]\)? (?:and|nor|or) \(?[a-h]\)?\W*$)"
)


def keeps_order(question: Question) -> bool:
    """Whether a choice refers to others by letter or position, as "both A and B" does."""
    return any(_REFERS_TO_OTHERS.search(choice.strip()) for choice in question.texts)


def view_orders(question: Question, views: int, seed: int = 0) -> list[tuple[int, ...]]:
    """Up to `views` distinct orders: the file's, then its rotations, then seeded shuffles."""
    size = len(question.choices)
    wanted = 1 if views == 1 or keeps_order(question) else min(views, math.factorial(size))
    orders = [tuple((shift + place) % size for place in range(size)) for shift in range(min(size, wanted))]
    if len(orders) < wanted:
        rng = np.random.default_rng([seed, zlib.crc32(question.id.encode())])
        while len(orders) < wanted:
            if (order := tuple(rng.permutation(size).tolist())) not in orders:
                orders.append(order)
    return orders
