"""How a study gives a table: a path, several, or a table in memory, with any names for its columns."""

import os
from typing import Annotated, Any

from pydantic import Discriminator, Field, InstanceOf, PlainSerializer, Tag, field_validator
from pydantic.json_schema import SkipJsonSchema

from avgrid.settings import File, Name, Settings, as_in_a_file
from avgrid.tables.memory import MemoryTable
from avgrid.tables.read import column_name

KEYS = {"face": "faces", "clip": "clips", "sample": "samples"}  # by the kind of table


def _form(given: Any) -> str:
    if isinstance(given, MemoryTable):
        return "(memory)"
    return (
        "(list)" if isinstance(given, list) else "(keys)" if isinstance(given, dict | Settings) else "(path)"
    )


_Path = Annotated[File, Tag("(path)")]
_Paths = Annotated[list[File], Field(min_length=1), Tag("(list)")]
_Memory = Annotated[
    SkipJsonSchema[InstanceOf[MemoryTable]],
    PlainSerializer(lambda table: {"in_memory": table.sha256}, when_used="json"),
    Tag("(memory)"),
]
_NO_FILE = {"custom_error_type": "table", "custom_error_message": "Give a path, or a list of paths"}


class TableSettings(Settings):
    file: Annotated[_Path | _Paths | _Memory, Discriminator(_form, **_NO_FILE)]
    """A path, a pattern with `*`, or a list of them."""
    columns: dict[Name, Name | None] = {}
    """Each name that avgrid is to use, and the table's own. Null leaves a column out."""
    folder: File | None = None
    """Where the table's relative paths start. By default, at its own folder."""

    @field_validator("columns")
    @classmethod
    def _as_headers_are_read(cls, columns: dict[str, str | None]) -> dict[str, str | None]:
        named = {column_name(ours): theirs and column_name(theirs) for ours, theirs in columns.items()}
        if len(named) < len(columns) or "" in (*named, *named.values()):
            raise ValueError("a name is blank or given twice, ignoring case and spaces. Correct it.")
        return named

    @property
    def paths(self) -> list[str]:
        return [self.file] if isinstance(self.file, str) else self.file if isinstance(self.file, list) else []


AnyTable = Annotated[_Path | _Paths | Annotated[TableSettings, Tag("(keys)")], Discriminator(_form)]


def from_python(given: Any, key: str, folder: str) -> Any:
    """What a program may give for the table `key`, as a study file would hold it."""
    keys = given if isinstance(given, dict) else {"file": given}
    if table := MemoryTable.of(keys.get("file"), f"the {key} table"):
        return keys | {"file": table, "folder": as_in_a_file(keys.get("folder")) or folder or os.getcwd()}
    if "file" not in keys and (splits := [name for name in keys if MemoryTable.of(keys[name], name)]):
        raise ValueError(f"this holds tables under names. Give one of them, as in data[{splits[0]!r}].")
    if isinstance(given, list) and any(isinstance(each, dict) for each in given):
        raise ValueError("a list names files. Give rows as a pandas DataFrame or an Arrow table.")
    return as_in_a_file(given)


def recorded_paths(study: dict[str, Any]) -> list[str]:
    """Of the tables of a study in run.json."""
    given = (study.get(key) for key in KEYS.values())
    named = (each["file"] if isinstance(each, dict) else each for each in given)
    return [
        path
        for each in named
        for path in (each if isinstance(each, list) else [each])
        if isinstance(path, str)
    ]
