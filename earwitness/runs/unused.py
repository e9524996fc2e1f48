"""A setting either has its effect or is refused."""

from collections.abc import Mapping, Sequence
from typing import Any

from earwitness.errors import require
from earwitness.runs.provenance import stored_config
from earwitness.settings import as_dict, by_name, covering


def refuse_unused(
    settings: Any, unused: Mapping[str, str], flags: Sequence[str] = (), inherited: Sequence[Mapping[str, Any]] = ()
) -> None:
    """Refuse each of the `unused` settings that is among the `flags`, or that a config has changed.

    Values that the user did not choose pass: those `inherited` from our own configs or from a run's config.yaml.
    So do those of a run of format 1 in `--out`, which took any setting and must still resume.
    """
    values = by_name(settings, as_dict(settings))
    passing = [by_name(settings, config) for config in ({}, *inherited)]
    given = {
        name: unused[group]
        for name, value in values.items()
        if (group := covering(name, unused)) and (name in flags or all(value != x.get(name) for x in passing))
    }
    stored = stored_config(settings.out) if given and getattr(settings, "out", None) else None
    taken = by_name(settings, stored) if stored and stored["provenance"]["format"] == 1 else {}
    refused = [
        f"--{name} has no effect {reason}. Leave it out."
        for name, reason in given.items()
        if name not in taken or taken[name] != values[name]
    ]
    require(not refused, "\n".join(refused))
