"""JSON Schema of the study file, run.json and the parquet tables. `make schemas` writes them."""

import json
import sys
from pathlib import Path
from typing import Any, get_args

import pyarrow as pa
from pydantic.json_schema import models_json_schema

from avgrid.analysis import cells, own_metrics
from avgrid.models.registry import BUILT_IN, find_kind
from avgrid.runs import manifest, store
from avgrid.runs.record import Record
from avgrid.stimuli.sound.chain import AnyEffect
from avgrid.stimuli.sound.noise import Noise
from avgrid.study.spec import Study
from avgrid.tasks.classify.scorer import ClassifyScorer
from avgrid.tasks.respond.scorer import ResponseScorer

_DRAFT = {"$schema": "https://json-schema.org/draft/2020-12/schema"}
_KINDS = {
    "string": pa.types.is_string,
    "integer": pa.types.is_integer,
    "number": pa.types.is_floating,
    "boolean": pa.types.is_boolean,
    "array": pa.types.is_list,
}


def _study() -> dict[str, Any]:
    kinds = {name: find_kind(name) for name in BUILT_IN}
    definitions = models_json_schema([(kind, "validation") for kind in (Study, *kinds.values())])[1]["$defs"]
    study = definitions.pop("Study")
    # A plug-in's keys are its own, so only built-in types are checked further.
    by_type = [
        {"if": {"properties": {"type": {"const": name}}}, "then": {"$ref": f"#/$defs/{kind.__name__}"}}
        for name, kind in kinds.items()
    ]
    study["properties"]["models"]["additionalProperties"] = {
        "type": "object",
        "required": ["type"],
        "allOf": by_type,
    }
    for kind in (Noise, *get_args(get_args(AnyEffect)[0])):
        _allow_sweeps(definitions[kind.__name__])
    noise, effects = definitions["AddedNoise"]["properties"], definitions["Chain"]["properties"]["effects"]
    noise["color"] = noise["colour"]
    definitions["Chain"] = {"anyOf": [effects, effects["items"]]}
    return {**study, "$defs": definitions}


def _allow_sweeps(definition: dict[str, Any]) -> None:
    for name, setting in definition["properties"].items():
        if name != "type" and setting.get("type") != "array":
            words = {key: setting.pop(key) for key in ("title", "description", "default") if key in setting}
            values = {"type": "array", "items": setting, "minItems": 1}
            definition["properties"][name] = words | {"anyOf": [setting, values]}


def _row(title: str, schema: pa.Schema) -> dict[str, Any]:
    properties = {}
    for field in schema:
        kind = next(name for name, fits in _KINDS.items() if fits(field.type))
        meaning = field.metadata[b"description"].decode()
        properties[field.name] = {"type": [kind, "null"] if field.nullable else kind, "description": meaning}
    required = [field.name for field in schema if not field.nullable]
    return {"title": title, "type": "object", "properties": properties, "required": required}


def generate() -> dict[str, str]:
    """Each file's name and text."""
    columns = (*ResponseScorer.columns, *ClassifyScorer.columns, *own_metrics.NORMALISED)
    schemas = {
        "study": _study(),
        "run": Record.model_json_schema(),
        "manifest": _row("A row of manifest/*.parquet", manifest.SCHEMA),
        "trials": _row("A row of a judge's table of trials", manifest.TRIALS),
        "texts": _row("A row of a stage's table of what its wordings come to", manifest.TEXTS),
        "answers": _row("A row of answers/**/*.parquet", store.SCHEMA),
        "cells": _row("A row of report/cells.parquet, less its attributes", cells.schema_with(columns)),
    }
    return {
        f"{name}.json": json.dumps(_DRAFT | schema, indent=1, ensure_ascii=False) + "\n"
        for name, schema in schemas.items()
    }


if __name__ == "__main__":
    for name, text in generate().items():
        Path(sys.argv[1], name).write_text(text, encoding="utf-8")
