"""What every job does around its stages: read its settings, and turn errors into messages."""

import dataclasses
import logging
import re
import signal
import sys
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any, TypeVar

import jsonargparse

from earwitness.errors import UserError
from earwitness.qa.verdict import Verdict
from jobs.paths import anchor_paths

Settings = TypeVar("Settings")
CONFIGS = Path(__file__).resolve().parents[1] / "configs"


def launch(main: Callable[[Sequence[str]], None], arguments: Sequence[str] | None = None) -> None:
    logging.basicConfig(format="%(message)s")
    for package in ("actors", "earwitness", "jobs", "trainers"):
        logging.getLogger(package).setLevel(logging.INFO)
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    try:
        main(sys.argv[1:] if arguments is None else arguments)
    except UserError as error:
        sys.exit(f"Error: {error}")
    except KeyboardInterrupt:
        print("Stopped. The same command goes on from what was saved.", file=sys.stderr)
        sys.exit(130)


def parse(kind: type[Settings], arguments: Sequence[str], about: str | None, defaults: Sequence[str] = ()) -> Settings:
    """Flags override `--config` files, which override our configs named in `defaults`, and then the class."""
    jsonargparse.set_parsing_settings(docstring_parse_attribute_docstrings=True)
    parser = jsonargparse.ArgumentParser(
        description=about, exit_on_error=False, default_config_files=[str(CONFIGS / name) for name in defaults]
    )
    parser.add_argument("--config", action="config", help="A YAML file of settings, or the name of one of ours.")
    parser.add_class_arguments(kind)
    parser.add_argument("--provenance", type=dict, help=jsonargparse.SUPPRESS)  # So that a run's config.yaml loads.
    try:
        values = parser.parse_args(_spelled_out(kind, arguments)).as_dict()
    except jsonargparse.ArgumentError as error:
        raise UserError(f"{error}\nRun with --help to see every setting.") from error
    return anchor_paths(_build(kind, values))


def print_summary(summary: dict[str, Any]) -> None:
    if "verdict" in summary:
        print(Verdict(**summary["verdict"]))
    for product in ("model", "adapter"):
        if product in summary:
            print(f"The {product} is in {summary[product]}")


def _build(kind: Any, values: dict[str, Any]) -> Any:
    """jsonargparse could do this, but would bury a settings class's own message in its errors."""
    return kind(
        **{
            field.name: _build(field.type, values[field.name])
            if dataclasses.is_dataclass(field.type)
            else values[field.name]
            for field in dataclasses.fields(kind)
        }
    )


def _spelled_out(kind: Any, arguments: Sequence[str]) -> list[str]:
    """Take `--skip-bad` for `--skip_bad true`, and a bare name for one of our configs."""
    words: list[str] = []
    for argument in arguments:
        flag = re.fullmatch(r"--([\w.-]+)(?:=(.*))?", argument, re.DOTALL)
        words += [f"--{flag[1].replace('-', '_')}", *filter(None, [flag[2]])] if flag else [argument]
    switches = {f"--{field.name}" for field in dataclasses.fields(kind) if field.type is bool}
    spelled = []
    for before, word, after in zip(["", *words], words, [*words[1:], "--"], strict=False):
        ours = CONFIGS / f"{word.removeprefix('configs/').removesuffix('.yaml')}.yaml"
        spelled.append(str(ours) if before == "--config" and not Path(word).is_file() and ours.is_file() else word)
        if word in switches and after.startswith("--"):
            spelled.append("true")
    return spelled
