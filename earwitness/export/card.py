"""The model card. Whatever a user typed stands in a code block, and a path is cut to its last name."""

import json
import re
import shlex
from dataclasses import asdict, dataclass
from typing import TYPE_CHECKING, Any

import yaml

from earwitness.errors import without_secrets
from earwitness.models.family import Family
from earwitness.report.verdicts import describe_verdicts
from earwitness.rl.prompts import EMPTY_THOUGHT, ChatSettings
from earwitness.runs.metrics import METRICS
from earwitness.runs.provenance import RESUMES
from earwitness.trained_run import TrainedRun

if TYPE_CHECKING:
    from earwitness.export.merging import MergedModel

CARD, TEMPLATE = "README.md", "vllm_chat_template.jinja"
_OF_THE_SITE = {"out", "audio_root", "compute", "reporting", "tracking", "judge_url", "judge_key_variable"}
"""Settings that say where a run ran, and nothing of what it learned."""
_PATH = re.compile(r"(?:~?/|\.\./|\w+://).*")


@dataclass(frozen=True)
class Card:
    run: TrainedRun
    step: int
    family: Family
    rank: int
    folder: str
    """The export's name, as its commands spell it."""
    merged: "MergedModel | None"

    @property
    def hub_id(self) -> str | None:
        return next((own.name for own in (self.run.hub_source, self.family.model.source) if own and own.on_hub), None)

    @property
    def base(self) -> str:
        return self.hub_id or _public(self.family.model.source.name)

    def text(self) -> str:
        kind = "model" if self.merged else "LoRA adapter"
        parts = [
            f"---\n{_yaml(self._front_matter())}---",
            f"# An audio-language {kind} trained with Earwitness",
            f"These are the weights after step {self.step} of training this base model:",
            _block(self.base),
            *self._precision(),
            "## Verdict",
            *self._verdict(),
            "## Use",
            *self._use(),
            "## Recipe",
            "The run's settings follow. Inputs are known by their digests.",
            _block(_yaml(self._recipe()), "yaml"),
            *self._extensions(),
        ]
        return "\n\n".join(parts) + "\n"

    def chat_template(self) -> str:
        """For vLLM's chat endpoint: the turns as training wrote them."""
        system = self.run.chat.system or self.family.system
        opening = f"<|im_start|>system\n{system}<|im_end|>\n" if system else ""
        reply = "<|im_start|>assistant\n" + ("" if self.run.chat.thinking else EMPTY_THOUGHT)
        opening, reply = (json.dumps(text, ensure_ascii=False) for text in (opening, reply))
        return (
            "{% if messages[0].role != 'system' %}{{ " + opening + " }}{% endif %}"
            "{% for turn in messages %}{{ '<|im_start|>' + turn.role + '\\n' + turn.content + '<|im_end|>\\n' }}"
            "{% endfor %}{% if add_generation_prompt %}{{ " + reply + " }}{% endif %}"
        )

    @property
    def _widened(self) -> bool:
        return bool(self.merged and self.merged.widened)

    def _front_matter(self) -> dict[str, Any]:
        matter = {"pipeline_tag": "audio-text-to-text", "tags": ["earwitness", "audio"]}
        if not self.merged or self.family.transformers_class:
            matter["library_name"] = "transformers" if self.merged else "peft"
        relation = "finetune" if self.merged else "adapter"
        return matter | ({"base_model": self.hub_id, "base_model_relation": relation} if self.hub_id else {})

    def _precision(self) -> list[str]:
        if not self.merged or not self.merged.rounding_error:
            return []
        error = f"an error of {self.merged.rounding_error:.1%} of the update's size"
        if self._widened:
            return [f"**Load it in float32.** Rounding it to the base model's precision would add {error}."]
        return [f"The merged weights are rounded to the base model's precision, which adds {error}."]

    def _verdict(self) -> list[str]:
        summary = self.run.folder.summary or {}
        if not (summary.keys() & {"verdict", "rewards"}):
            parts = ["The run has no verdict: it had no dev set, or it has not finished."]
        else:
            whose = "which is the one here" if summary["steps"] == self.step else f"**not of step {self.step}**"
            measured = f"This verdict is of the adapter of step {summary['steps']}, {whose}."
            parts = [measured, _block(describe_verdicts(_public(summary)))]
        rows = [row for row in self.run.folder.read_records(METRICS) if row["step"] == self.step]
        named = ((name.split("/", 2), value) for row in rows for name, value in row.items())  # A reward may be a path.
        dev = {"/".join(_public(parts)): value for (group, *parts), value in named if group == "dev"}
        if not dev:
            return [*parts, f"Step {self.step} was not measured on a dev set."]
        parts += [f"On the dev set, step {self.step} measured:", _block(_yaml(dev), "yaml")]
        if self.step == summary.get("best", {}).get("step") != summary["steps"]:
            parts.append("It is the best of the steps that were measured on that set, which flatters these figures.")
        return parts

    def _use(self) -> list[str]:
        options = {name: x for name, x in asdict(self.run.chat).items() if x != getattr(ChatSettings, name)}
        options |= {"dtype": "float32"} if self._widened else {}
        given = [repr(self.folder)] if self.merged else [repr(self.base), f"adapter={self.folder!r}"]
        arguments = ", ".join([*given, *(f"{name}={value!r}" for name, value in options.items())])
        ours = f'import earwitness\n\nmodel = earwitness.load({arguments})\nmodel.ask("What is this?", "clip.wav")'
        parts = [_block(ours, "python")]
        if kind := self.family.transformers_class:
            lines = [f"from transformers import {kind}", "", f"model = {kind}.from_pretrained({given[0]})"]
            if not self.merged:
                lines = ["from peft import PeftModel", *lines]
                lines.append(f"model = PeftModel.from_pretrained(model, {self.folder!r})")
            parts += ["With transformers:", _block("\n".join(lines), "python")]
        serving = "With vLLM"
        if self.family.vllm_plugin:
            serving += ", in an environment that also has Earwitness, whose plugin lets it read this model's config"
        serving += ". Requests name the model `trained`."
        return [*parts, serving, _block(shlex.join(self._serve_command()), "sh")]

    def _serve_command(self) -> list[str]:
        if self.merged:
            words = [self.folder, "--served-model-name", "trained", *(["--dtype", "float32"] * self._widened)]
        else:
            words = [self.base, "--enable-lora", "--lora-modules", f"trained={self.folder}"]
            words += ["--max-lora-rank", str(max(8, 1 << (self.rank - 1).bit_length()))]  # It takes powers of two.
            words += ["--revision", hub.revision] if (hub := self.run.hub_source) else []
        for name, value in self.family.vllm_options().items():
            words += [f"--{name.replace('_', '-')}", json.dumps(value)]
        if self.family.vllm_plugin:
            words += ["--chat-template", f"{self.folder}/{TEMPLATE}", "--chat-template-content-format", "string"]
        words += [] if self.family.vllm_compiles else ["--enforce-eager"]
        return ["vllm", "serve", *words, "--generation-config", "vllm"]

    def _recipe(self) -> dict[str, Any]:
        config = self.run.config
        return _public(config) | ({"prompt": config["prompt"]} if "prompt" in config else {})

    def _extensions(self) -> list[str]:
        """A run that was extended had another schedule than one that was long from the start."""
        changes = [record["extension"] for record in self.run.folder.read_records(RESUMES) if "extension" in record]
        return ["The run was extended:", _block(_yaml(changes), "yaml")] if changes else []


def _public(value: Any) -> Any:
    """Without the settings of the site, and with the last name of each path or URI."""
    if isinstance(value, dict):
        return {_public(key): _public(x) for key, x in value.items() if _OF_THE_SITE.isdisjoint(key.split("."))}
    if isinstance(value, list):
        return list(map(_public, value))
    if isinstance(value, str) and _PATH.fullmatch(value):
        return without_secrets(value).rstrip("/").rpartition("/")[2]
    return value


def _yaml(value: Any) -> str:
    return yaml.safe_dump(value, sort_keys=False, allow_unicode=True, width=120)


def _block(text: str, language: str = "text") -> str:
    """Its fence is longer than any run of backticks inside it."""
    fence = "`" * max([3, *(len(run) + 1 for run in re.findall("`+", text))])
    return f"{fence}{language}\n{without_secrets(text).rstrip()}\n{fence}"
