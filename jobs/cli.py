"""What every job does around its stages: read its settings, and turn errors into messages."""

import dataclasses
import json
import logging
import os
import re
import signal
import sys
from collections.abc import Callable, Iterator, Sequence
from types import NoneType
from typing import Any, TypeVar, get_args, get_origin

import jsonargparse

import actors  # noqa: F401  It turns telemetry off.
from earwitness.errors import UserError, require
from earwitness.qa.verdict import Verdict
from jobs.config_files import CONFIGS, group_of, read_config
from jobs.paths import anchor_paths

Settings = TypeVar("Settings")


def launch(main: Callable[[Sequence[str]], None], arguments: Sequence[str] | None = None) -> None:
    logging.basicConfig(format="%(message)s")
    for package in ("actors", "earwitness", "jobs", "trainers", "tune_spaces"):
        logging.getLogger(package).setLevel(logging.INFO)
    os.environ.setdefault("TRANSFORMERS_VERBOSITY", "error")  # It lists every weight that a task head left unused.
    sys.stdout.reconfigure(errors="backslashreplace")  # type: ignore[union-attr]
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


def _build(kind: Any, value: Any, name: str = "") -> Any:
    """jsonargparse could do this, but would bury a settings class's own message in its errors."""
    group = group_of(kind)
    require(
        value is not None or NoneType in get_args(kind), f"The setting {name} is empty. Fill it in, or leave it out."
    )
    if group is None or value is None:
        return value
    return group(
        **{f.name: _build(f.type, value[f.name], f.name) for f in dataclasses.fields(group) if f.name in value}
    )


def _spelled_out(kind: Any, arguments: Sequence[str]) -> list[str]:
    """Take `--skip-bad` for `--skip_bad true`, `--scores a b` for a list, and a bare name for one of our configs."""
    flags: list[list[str]] = [[]]
    for argument in arguments:
        if flag := re.fullmatch(r"--([\w.-]+)(?:=(.*))?", argument, re.DOTALL):
            flags.append([f"--{flag[1].replace('-', '_')}", *filter(None, [flag[2]])])
        else:
            flags[-1].append(argument)
    types, spelled = dict(_types_by_flag(kind, "--")), flags[0]
    for name, *values in flags[1:]:
        if name == "--config":
            values = [read_config(kind, value) for value in values]
        elif types.get(name) is bool and not values:
            values = ["true"]
        elif (items := _item_type(types.get(name))) and values and not re.fullmatch(r"\[.*\]|null", values[0]):
            values = [json.dumps(values) if items not in (int, float) else f"[{','.join(values)}]"]
        spelled += [name, *values]
    return spelled


def _item_type(kind: Any) -> Any:
    """What a list or a tuple holds, even an optional one; None for any other type."""
    return next((get_args(x)[0] for x in (kind, *get_args(kind)) if get_origin(x) in (list, tuple)), None)


def _types_by_flag(kind: Any, prefix: str) -> Iterator[tuple[str, Any]]:
    for field in dataclasses.fields(kind):
        if dataclasses.is_dataclass(field.type):
            yield from _types_by_flag(field.type, f"{prefix}{field.name}.")
        else:
            yield prefix + field.name, field.type
