"""A finished run around a given adapter, whose effect is far larger than a few steps of training would leave."""

import json

import yaml

from earwitness.models.family import open_model


def write_run(folder, model, adapter):
    family = open_model(str(model))
    family.save_adapter(adapter, str(folder / "adapter"))
    origin = {"format": 2, "job": "gdpo_train", "inputs": {"model": family.model.source.revision}}
    (folder / "config.yaml").write_text(yaml.safe_dump({"model": str(model), "optimizer": {}, "provenance": origin}))
    (folder / "summary.json").write_text(json.dumps({"steps": 3}))
    return str(folder)
