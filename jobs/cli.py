"""What every job does around its stages: read its settings, and turn errors into messages."""

import dataclasses
import io
import json
import logging
import os
import re
import signal
import sys
from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from types import NoneType
from typing import Any, TypeVar, get_args, get_origin

import jsonargparse
import yaml

from actors.process import prepare_process
from earwitness.errors import UserError, require
from earwitness.runs.unused import refuse_unused
from earwitness.settings import unused_settings
from jobs.config_files import CONFIGS, group_of, read_config, require_unique_keys
from jobs.paths import anchor_paths

Settings = TypeVar("Settings")
_FLAG = re.compile(r"--([\w.-]+)(?:=(.*))?", re.DOTALL)


class _Pipe(io.FileIO):
    """Once its reader has gone, as `head` does, it drops what it is given, so that the job still stores its results."""

    def write(self, content: Any) -> int:
        try:
            return super().write(content)
        except BrokenPipeError:
            return len(content)


def outlive_readers() -> None:
    for name in ("stdout", "stderr"):
        stream = getattr(sys, name)
        if stream and stream is getattr(sys, f"__{name}__") and not stream.isatty():
            stream.flush()
            pipe = io.BufferedWriter(_Pipe(stream.fileno(), "w", closefd=False))
            setattr(sys, name, io.TextIOWrapper(pipe, stream.encoding, stream.errors, line_buffering=True))


def launch(main: Callable[[Sequence[str]], None], arguments: Sequence[str] | None = None) -> None:
    outlive_readers()
    prepare_process()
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
    flags = _flags(kind, arguments)
    jsonargparse.set_parsing_settings(docstring_parse_attribute_docstrings=True)
    parser = jsonargparse.ArgumentParser(
        description=about, exit_on_error=False, default_config_files=[str(CONFIGS / name) for name in defaults]
    )
    parser.add_argument("--config", action="config", help="A YAML file of settings, or the name of one of ours.")
    parser.add_class_arguments(kind)
    parser.add_argument("--provenance", type=dict, help=jsonargparse.SUPPRESS)  # So that a run's config.yaml loads.
    try:
        values = parser.parse_args([word for flag in flags for word in flag]).as_dict()
    except jsonargparse.ArgumentError as error:
        raise UserError(f"{error}\nRun with --help to see every setting.") from error
    settings = anchor_paths(_build(kind, values))
    configs = [json.loads(text) for name, *texts in flags[1:] if name == "--config" for text in texts]
    configs += [json.loads(read_config(kind, str(CONFIGS / name))) for name in defaults]
    inherited = [config for config in configs if config.get("provenance")]
    refuse_unused(settings, unused_settings(settings), flag_names(arguments), inherited)
    return settings


def flag_names(arguments: Sequence[str]) -> list[str]:
    """The settings that were given as flags."""
    return [flag[1].replace("-", "_") for flag in map(_FLAG.fullmatch, arguments) if flag]


def print_summary(summary: dict[str, Any]) -> None:
    from earwitness.report.verdicts import describe_verdicts

    if verdicts := describe_verdicts(summary):
        print(verdicts)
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


def _flags(kind: Any, arguments: Sequence[str]) -> list[list[str]]:
    """The words before any flag, and then each flag with its values, spelled as jsonargparse wants them."""
    typed: list[list[str]] = [[]]
    for argument in arguments:
        if flag := _FLAG.fullmatch(argument):
            typed.append([f"--{flag[1].replace('-', '_')}", *filter(None, [flag[2]])])
        else:
            typed[-1].append(argument)
    types, flags = dict(_types_by_flag(kind, "--")), typed[:1]
    earlier: dict[str, list[str]] = {}
    for name, *values in typed[1:]:
        if name == "--config":
            values = [read_config(kind, value) for value in values]
        elif name in types:
            if get_origin(types[name]) is dict:
                require_unique_keys(" ".join(values), name)
            values = earlier[name] = _spelled_out(types[name], values, earlier.get(name))
        flags.append([name, *values])
    return flags


def _spelled_out(kind: Any, words: list[str], before: list[str] | None) -> list[str]:
    """A repeated flag adds to a list. It replaces any other value, so that a script can override a base command."""
    if (item := _item_type(kind)) and words and words != ["null"]:
        kept = json.loads(before[0]) or [] if before else []
        return [json.dumps(kept + _items(words, item))]
    return words or ["true"] * (kind is bool)


def _items(words: Sequence[str], kind: Any) -> list[Any]:
    """The items of `--scores a b` or of `--scores [a, b]`."""
    if kind in (int, float) and not (words and words[0].startswith("[")):
        words = [f"[{','.join(words)}]"]
    if len(words) == 1 and re.fullmatch(r"\[.*\]", words[0], re.DOTALL):
        with suppress(yaml.YAMLError):  # Then it is a text in brackets.
            return jsonargparse.get_loader("yaml")(words[0])
    return list(words)


def _item_type(kind: Any) -> Any:
    """What a list or a tuple holds, even an optional one; None for any other type."""
    return next((get_args(x)[0] for x in (kind, *get_args(kind)) if get_origin(x) in (list, tuple)), None)


def _types_by_flag(kind: Any, prefix: str) -> Iterator[tuple[str, Any]]:
    for field in dataclasses.fields(kind):
        if dataclasses.is_dataclass(field.type):
            yield from _types_by_flag(field.type, f"{prefix}{field.name}.")
        else:
            yield prefix + field.name, field.type
