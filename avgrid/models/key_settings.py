"""Settings as a key holds them: each file by its content, and each set in order."""

import dataclasses
import json
from collections.abc import Callable, Collection, Mapping, Set
from typing import Any

from pydantic import BaseModel

from avgrid.settings import FILE_MARK, MARKING_FILES


def by_content(settings: BaseModel, exclude: set[str], of_file: Callable[[str], str]) -> dict[str, Any]:
    """JSON values, with `of_file(path)` for each `File`, however deep it lies."""

    def settled(dumped: Any, value: Any) -> Any:
        if isinstance(dumped, str) and dumped.startswith(FILE_MARK):
            return of_file(dumped.removeprefix(FILE_MARK))
        if isinstance(dumped, dict):
            parts = zip(dumped.items(), _parts(value, dumped), strict=True)
            return {settled(name, None): settled(item, part) for (name, item), part in parts}
        if isinstance(dumped, list):
            items = list(map(settled, dumped, _parts(value, dumped)))
            if isinstance(value, Set):  # whose order differs from one process to the next
                items.sort(key=lambda item: (len(text := json.dumps(item, sort_keys=True)), text))
            return items
        return dumped

    return dict(settled(settings.model_dump(mode="json", exclude=exclude, context=MARKING_FILES), settings))


def _parts(value: Any, dumped: Collection[Any]) -> list[Any]:
    """The values from which each of the items of `dumped` was made."""
    if isinstance(dumped, dict) and (isinstance(value, BaseModel) or dataclasses.is_dataclass(value)):
        return [getattr(value, name, None) for name in dumped]
    if isinstance(value, Collection) and len(value) == len(dumped):
        return list(value.values() if isinstance(value, Mapping) else value)
    return [None] * len(dumped)
