"""An export's folder. It lists the digest of each file that export wrote, and no other file is replaced."""

import re
from collections.abc import Collection, Iterable
from itertools import chain

from earwitness.data import digests, storage
from earwitness.errors import require

WRITTEN = ".exported"
_LOADED = re.compile(r"(adapter_)?config\.json|.*\.safetensors(\.index\.json)?")
"""A loader would take these for a part of the export."""


def replace_export(out: str, names: Collection[str], *files: Iterable[tuple[str, bytes]]) -> None:
    """Remove any earlier export, and write `files`, which have these `names`, in order."""
    for name in _earlier_files(out, names):
        storage.remove(f"{out}/{name}")
    lines = []
    for name, content in chain(*files):
        # The list comes first, so that what a kill leaves is known to be ours.
        lines.append(f"{digests.of_bytes(content)} {name}\n")
        storage.write_bytes(f"{out}/{WRITTEN}", "".join(lines).encode())
        storage.write_bytes(f"{out}/{name}", content)
        del content  # Or it would stay in memory while the next shard is made.


def _earlier_files(out: str, names: Collection[str]) -> list[str]:
    """The last to be written comes first, since it marks the export as whole."""
    present = storage.names_in(out)
    listing = storage.read_bytes(f"{out}/{WRITTEN}").decode(errors="replace") if WRITTEN in present else ""
    listed = re.findall(rf"^([0-9a-f]{{{digests.LENGTH}}}) (.+)$", listing, re.MULTILINE)
    ours = [name for digest, name in listed if name in present and digests.of_file(f"{out}/{name}") == digest]
    taken = [name for name in present if name not in ours and (name in names or _LOADED.fullmatch(name))]
    taken += [WRITTEN] * bool(listing and not listed)
    require(
        not taken,
        f"{out} holds {', '.join(taken)}, which export did not write or which changed since. Choose another --out.",
    )
    return ours[::-1]
