"""What of a study's models may be written down. Services know their secrets, and a plug-in's go by name."""

import os
from collections.abc import Mapping
from typing import Any

from pydantic import BaseModel, SecretStr

from avgrid.models import redaction
from avgrid.models.own import arguments
from avgrid.models.own.base import OwnModel
from avgrid.models.registry import BUILT_IN


def in_study(study: Mapping[str, Any]) -> dict[str, Any]:
    """A study's dump without its secrets."""
    judges = {name: j | {"model": in_model(j["model"])} for name, j in study.get("judges", {}).items()}
    models = {name: in_model(model) for name, model in study["models"].items()}
    return {**study, "models": models, "judges": judges}


def in_model(settings: dict[str, Any]) -> dict[str, Any]:
    """A model's settings or identity without its secrets."""
    if settings.get("type") == "cascade":
        return {name: in_model(part) if isinstance(part, dict) else part for name, part in settings.items()}
    if settings.get("type") == "command" and "run" in settings:
        settings = settings | {"run": arguments.without_secrets(settings["run"])}
    if settings.get("type") == "python" and "settings" in settings:  # those of an instance
        settings = settings | {"settings": in_model({"of": settings["settings"]})["of"]}
    if not _is_built_in(settings):
        settings = settings | redaction.for_key({"extra_body": _suspects(settings)})["extra_body"]
    return dict(redaction.without_secrets(settings))


def of_plug_in(model: BaseModel) -> set[str]:
    """To be struck from its errors."""
    if isinstance(model, OwnModel):
        return model.secrets()
    if _is_built_in(settings := model.model_dump(mode="json")):
        return set()
    declared = {value.get_secret_value() for _, value in model if isinstance(value, SecretStr)}
    return (declared | redaction.secrets_of({"extra_body": _suspects(settings)}, surely=True)) - {""}


def _is_built_in(settings: Mapping[str, Any]) -> bool:
    return str(settings.get("type")) in BUILT_IN


def _suspects(settings: Mapping[str, Any]) -> dict[str, Any]:
    """The path of a file of credentials is none."""
    return {
        name: value
        for name, value in settings.items()
        if name != "runtime_env"
        and not (isinstance(value, str) and os.path.isabs(value) and os.path.isfile(value))
    }
