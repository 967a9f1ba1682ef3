"""Identifying and loading any model, so that what answers is what the keys name."""

import json
from contextlib import suppress
from typing import Any

from avgrid.errors import InputError, describe
from avgrid.hub import Pins, content, enters_keys
from avgrid.models.base import Answerer, Model
from avgrid.models.key_settings import by_content
from avgrid.models.plugin_code import version_of


def identify(model: Model, pins: Pins) -> dict[str, Any]:
    """The model's own account of itself, and a plug-in's version, whatever its `identify` says."""
    identity = model.identify(pins)
    if (version := version_of(model)) is None:
        return identity
    text = as_json(identity)

    def note(path: str) -> str:
        with suppress(InputError):  # a plug-in with an `identify` of its own may use a `File` in any way
            if (found := content(path)) in text:
                model._files[path] = found
        return path

    by_content(model, set(), note)
    return (
        identity | {"plug-in": version} if enters_keys(pins, f"plug-in {model.type}", version) else identity
    )


def as_json(identity: dict[str, Any]) -> str:
    """Of what a user's `identify` gave."""
    try:
        return json.dumps(identity, sort_keys=True)
    except (TypeError, ValueError) as error:
        raise InputError(f"its `identify` must give JSON values ({describe(error)}). Correct it.") from error


def load(model: Model, device: str) -> Answerer:
    """Files are checked afterwards too, since loading can take minutes."""
    _check_files(model)
    answerer = model.load(device)
    _check_files(model)
    return answerer


def _check_files(model: Model) -> None:
    for path, planned in model._files.items():
        if content(path) != planned:
            raise InputError(f"{path} changed after the run began. Run the study again.")
