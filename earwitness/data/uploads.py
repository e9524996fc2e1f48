"""`ray job submit --working-dir` runs a job in a copy that Ray deletes, so nothing that we store may point into it."""

import re

_COPY = re.compile(r".*/runtime_resources/working_dir_files/[^/]+(?:/|$)")


def is_uploaded(path: str) -> bool:
    return bool(_COPY.match(path))


def as_submitted(path: str) -> str:
    """A path in the copy becomes relative to the folder that was submitted. Any other stays as it is."""
    return _COPY.sub("", path) or "."
