"""What of a study may be written down. Services know their secrets, and those of users' code go by name."""

import os
from collections.abc import Iterator, Mapping
from typing import Any

from pydantic import BaseModel, SecretStr

from avgrid.models import redaction
from avgrid.models.own import arguments
from avgrid.models.own.base import OwnModel, secrets_of_environment
from avgrid.models.registry import BUILT_IN


def in_study(study: Mapping[str, Any]) -> dict[str, Any]:
    """A study's dump without its secrets."""
    judges = {name: j | {"model": in_model(j["model"])} for name, j in study.get("judges", {}).items()}
    models = {name: in_model(model) for name, model in study["models"].items()}
    levels = {axis: in_effects(study[axis]) for axis in ("noise", "video") if axis in study}
    return {**study, **levels, "models": models, "judges": judges}


def in_effects(levels: Any) -> Any:
    """Levels, or any part of one, without the secrets among the arguments of users' effects."""
    if isinstance(levels, list):
        return [*map(in_effects, levels)]
    if not isinstance(levels, dict):
        return levels
    if _is_own_effect(levels):
        return levels | redaction.for_key(_as_fields(levels))["extra_body"]
    return {name: in_effects(part) for name, part in levels.items()}


def struck_for_effects(text: str, levels: Any) -> str:
    """An error without the secrets that users' effects in these levels are given, or can read."""
    if not (effects := [*_own_effects(levels)]):
        return text
    given = redaction.secrets_of([*map(_as_fields, effects)], surely=True)
    return redaction.struck(text, given | secrets_of_environment())


def _own_effects(levels: Any) -> Iterator[dict[str, Any]]:
    if isinstance(levels, dict) and _is_own_effect(levels):
        yield levels
    elif isinstance(levels, dict | list):
        for part in levels.values() if isinstance(levels, dict) else levels:
            yield from _own_effects(part)


def _is_own_effect(settings: dict[str, Any]) -> bool:
    return "function" in settings and str(settings.get("type")).strip().lower() == "python"


def _as_fields(effect: dict[str, Any]) -> dict[str, Any]:
    return {"extra_body": {name: value for name, value in _suspects(effect).items() if name != "function"}}


def in_model(settings: dict[str, Any]) -> dict[str, Any]:
    """A model's settings or identity without its secrets."""
    if settings.get("type") in ("cascade", "hybrid"):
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
