"""Caption tables in Clotho's layout: a file name, and a column for each caption or a list of them."""

import re
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import replace

from earwitness.data.tables import read_table
from earwitness.errors import UserError, report_or_skip, require
from earwitness.moments.annotations import Query
from earwitness.moments.cells import read_name, read_texts

_FILE = ("file_name", "filename", "file", "audio_path", "audio")
_CAPTION = re.compile(r"captions?(_?\d+|_[a-z]|_text)?")
"""Not `caption_id` or `caption_source`, which are about a caption."""


def read_captions(location: str, skip_bad: bool = False) -> dict[str, tuple[str, ...]]:
    """Captions by file name. A file may have several rows."""
    captions: dict[str, tuple[str, ...]] = {}
    problems = []
    for row in read_table(location, _FILE):
        try:
            name, columns = read_name(row.get(_FILE)), sorted(filter(_CAPTION.fullmatch, row.cells))
            own = tuple(text for column in columns for text in read_texts(row.cells[column]))
            require(name and own, "there is no file_name, or no caption_1. Fill them in.")
            captions[name] = captions.get(name, ()) + own
        except UserError as error:
            problems.append(f"{row.place}: {error}")
    return report_or_skip(location, problems, captions, skip_bad)


def with_captions(queries: Sequence[Query], location: str, skip_bad: bool = False) -> list[Query]:
    """Find each query's clip by its exact text. A text that clips with different captions share stays alone."""
    owners = defaultdict(set)
    for captions in read_captions(location, skip_bad).values():
        for caption in captions:
            owners[caption].add(captions)
    require(
        any(query.text in owners for query in queries),
        f"No training query is a caption in {location}. Give the table of the clips that were mixed.",
    )
    return [replace(q, captions=min(owners[q.text])) if len(owners.get(q.text, ())) == 1 else q for q in queries]
