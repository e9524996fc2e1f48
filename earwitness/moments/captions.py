"""Caption tables in Clotho's layout: a file name, and one column for each caption."""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import replace

from earwitness.errors import report_or_skip, require
from earwitness.moments.annotations import Query
from earwitness.tables import as_text, read_table

_FILE = ("file_name", "filename", "file", "audio_path", "audio")


def read_captions(location: str) -> dict[str, tuple[str, ...]]:
    """Captions by file name. A file may have several rows."""
    captions: dict[str, tuple[str, ...]] = {}
    problems = []
    for row in read_table(location, _FILE):
        name = as_text(row.get(_FILE)).strip().replace("\\", "/")
        texts = (
            " ".join(as_text(cell).split())
            for column, cell in sorted(row.cells.items())
            if column.startswith("caption")
        )
        if name and (own := tuple(filter(None, texts))):
            captions[name] = captions.get(name, ()) + own
        else:
            problems.append(f"{row.place}: there is no file_name, or no caption_1. Fill them in.")
    return report_or_skip(location, problems, captions)


def with_captions(queries: Sequence[Query], location: str) -> list[Query]:
    """Find each query's clip by its exact text. A text that clips with different captions share stays alone."""
    owners = defaultdict(set)
    for captions in read_captions(location).values():
        for caption in captions:
            owners[caption].add(captions)
    require(
        any(query.text in owners for query in queries),
        f"No training query is a caption in {location}. Give the table of the clips that were mixed.",
    )
    return [replace(q, captions=min(owners[q.text])) if len(owners.get(q.text, ())) == 1 else q for q in queries]
