"""JSON annotations whose layout is known only in part, so that every key is checked."""

import json
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

from avgrid import files, text
from avgrid.datasets.dataset import declared, some
from avgrid.errors import InputError, describe
from avgrid.tables.read import column_name
from avgrid.tables.records import as_text

Record = dict[str, Any]


def load(path: str, key: str) -> list[Record]:
    """A list of objects. Where the file is one object of them, each gets its name under `key`."""
    try:
        found = json.loads(text.decode(files.read(path), path), object_hook=_with_plain_keys)
    except (ValueError, RecursionError) as error:
        raise InputError(f"{path} is not JSON ({describe(error)}). Download it again.") from error
    if isinstance(found, dict):
        found = [{key: name, **(v if isinstance(v, dict) else {"value": v})} for name, v in found.items()]
    if not found or not isinstance(found, list) or not all(isinstance(record, dict) for record in found):
        raise InputError(f"{path} holds no list of objects. Give the data set's own annotations.")
    return found


def _with_plain_keys(record: Record) -> Record:
    """`skin-type` as `skin_type`. Keys that are ids or file names stay."""
    return {
        column_name(k) if k.replace("-", "").replace("_", "").isalpha() else k: v for k, v in record.items()
    }


def value(record: Record, key: str) -> str:
    """The text under a key such as `label.age`; blank if it is missing or undeclared."""
    found: Any = record
    for step in key.split("."):
        found = found.get(step) if isinstance(found, dict) else None
    return declared(as_text(found))


def keys_of(records: Sequence[Record]) -> list[str]:
    def keys(record: Mapping[str, Any], prefix: str) -> Iterator[str]:
        for name, inner in record.items():
            yield from keys(inner, f"{name}.") if isinstance(inner, dict) and not prefix else [prefix + name]

    return list(dict.fromkeys(key for record in records for key in keys(record, "")))


def lacks(path: str, records: Sequence[Record], wanted: Sequence[str]) -> str:
    """A sentence on the wanted keys that no record has, if there are any."""
    found = keys_of(records)
    missing = [key for key in wanted if key not in found]
    return f"{path} lacks the keys {', '.join(missing)}. It has: {some(found, 30)}." if missing else ""
