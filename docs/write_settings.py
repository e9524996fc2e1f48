"""Write docs/settings.md from the settings classes: python docs/write_settings.py"""

import dataclasses
import inspect
import json
import pkgutil
from collections.abc import Iterator
from pathlib import Path
from typing import Any, Literal, get_args, get_origin

from docstring_parser import parse_from_object

from jobs.config_files import group_of

PAGE = Path(__file__).with_name("settings.md")
JOBS = {
    "gdpo_train": "trainers.settings:GdpoTrainSettings",
    "sft_train": "trainers.settings:SftTrainSettings",
    "generate": "jobs.generate:GenerateSettings",
    "export": "jobs.export:ExportSettings",
    "compare": "jobs.compare:CompareSettings",
    "adqa_gdpo": "trainers.adqa_settings:GdpoSettings",
    "adqa_sft": "trainers.adqa_settings:SftSettings",
    "adqa_mine": "jobs.adqa_mine:MineSettings",
    "adqa_answer": "jobs.adqa_answer:AnswerSettings",
    "adqa_ensemble": "jobs.adqa_ensemble:EnsembleSettings",
    "adqa_score": "jobs.adqa_score:ScoreSettings",
    "data_check": "jobs.data_check:CheckSettings",
    "moments_synthesize": "jobs.moments_synthesize:SynthesisSettings",
    "moments_features": "jobs.moments_features:FeatureSettings",
    "uvcom_train": "trainers.moments.settings:UvcomTraining",
    "sfabd_train": "trainers.moments.settings:SfabdTraining",
    "moments_find": "jobs.moments_find:FindSettings",
    "moments_score": "jobs.moments_score:ScoreSettings",
    **{f"sweep {name}": f"tune_spaces.{name}:Settings" for name in ("refinement", "ensemble", "sfa")},
}
HEAD = """# Settings

`docs/write_settings.py` generates this page. In YAML a group is a nested block, and as a flag it takes a dot:
`--sampling.top_k 20`. A dash may stand for an underscore.
"""


def default_of(field: dataclasses.Field) -> Any:
    return field.default if field.default_factory is dataclasses.MISSING else field.default_factory()


def shown(value: Any) -> str:
    if value is dataclasses.MISSING:
        return "required"
    return "see `--print_config`" if len(text := json.dumps(value)) > 90 else f"`{text}`"


def rows(kind: Any, groups: dict[str, Any]) -> Iterator[str]:
    owners = (owner for owner in reversed(kind.__mro__) if dataclasses.is_dataclass(owner))
    meanings = {param.arg_name: param.description for owner in owners for param in parse_from_object(owner).params}
    for field in dataclasses.fields(kind):
        default, meaning = default_of(field), meanings.get(field.name) or ""
        if group := group_of(field.type):
            groups[group.__name__] = group
            own = vars(default).items() if default else ()
            changes = [
                f"`{name}: {json.dumps(value)}`"
                for name, value in own
                if value != getattr(group(), name) and not group_of(type(value))
            ]
            cell = ", with ".join(
                [f"[{group.__name__}](#{group.__name__.lower()})", *filter(None, [", ".join(changes)])]
            )
        else:
            cell = shown(default)
        if get_origin(field.type) is Literal:
            meaning += f" One of {', '.join(get_args(field.type))}."
        yield f"| `{field.name}` | {cell} | {' '.join(meaning.split())} |"


def page() -> str:
    groups: dict[str, Any] = {}

    def table(title: str, kind: Any, about: str = "") -> str:
        return "\n".join(
            [f"{title}\n{about}", "| Setting | Default | Meaning |", "|---|---|---|", *rows(kind, groups), ""]
        )

    jobs = [table(f"## {job}", pkgutil.resolve_name(name)) for job, name in JOBS.items()]
    parts = [table(f"### {name}", kind, f"\n{inspect.getdoc(kind)}\n") for name, kind in sorted(groups.items())]
    return "\n".join([HEAD, *jobs, "## Groups\n", *parts])


if __name__ == "__main__":
    PAGE.write_text(page())
