"""What every section of a study file is made of."""

import os
from collections.abc import Iterator, Mapping
from typing import Annotated, Any, Literal

from pydantic import (
    AfterValidator,
    BaseModel,
    BeforeValidator,
    ConfigDict,
    PlainSerializer,
    SerializationInfo,
    SerializerFunctionWrapHandler,
    StringConstraints,
    ValidationInfo,
    WrapSerializer,
    model_validator,
)

from avgrid import files
from avgrid.errors import suggestion

Name = Annotated[str, StringConstraints(min_length=1)]
Precision = Literal["float32", "float16", "bfloat16"]


def _as_typed(given: Any) -> Any:
    if isinstance(given, float | bool):
        raise ValueError("put it in quotes. As numbers, 1.1 and 1.10 are the same.")
    return os.fspath(given) if isinstance(given, os.PathLike) else given


AS_TYPED = BeforeValidator(_as_typed)
Version = Annotated[Name, AS_TYPED]


def study_folder(info: ValidationInfo) -> str:
    return str((info.context or {}).get("folder", ""))


def _from_study_folder(path: str, info: ValidationInfo) -> str:
    written = files.absolute(path, study_folder(info))
    if "\\" in path and not os.path.exists(written):  # the study was written on Windows
        return files.absolute(path.replace("\\", "/"), study_folder(info))
    return written


# A dump with this context starts each `File` with the mark, which no path can hold.
MARKING_FILES, FILE_MARK = {"marking files": True}, "\0file\0"


def _marked(path: Any, dump: SerializerFunctionWrapHandler, info: SerializationInfo) -> Any:
    dumped = dump(path)
    return FILE_MARK + dumped if info.context is MARKING_FILES and isinstance(dumped, str) else dumped


FROM_STUDY_FOLDER = AfterValidator(_from_study_folder)
# A path or URI. A relative path starts at the study file.
File = Annotated[str, StringConstraints(min_length=1), FROM_STUDY_FOLDER, WrapSerializer(_marked)]


# For a key that takes a name, or settings of a class that pydantic does not know beforehand.
NAME_OR_SETTINGS = PlainSerializer(
    lambda value: value if isinstance(value, str) else value.model_dump(mode="json")
)


def as_in_a_file(value: Any) -> Any:
    """What a program gave, with paths as text, and dicts and lists of the plain kinds."""
    if isinstance(value, Mapping):
        return {key: as_in_a_file(each) for key, each in value.items()}
    if isinstance(value, list | tuple):
        return [*map(as_in_a_file, value)]
    return os.fspath(value) if isinstance(value, os.PathLike) else value


def texts_in(value: Any) -> Iterator[str]:
    """However deep they lie among its values."""
    if isinstance(value, str):
        yield value
    elif isinstance(value, dict | list):
        for part in value.values() if isinstance(value, dict) else value:
            yield from texts_in(part)


class Settings(BaseModel):
    model_config = ConfigDict(
        extra="forbid",
        frozen=True,
        allow_inf_nan=False,
        coerce_numbers_to_str=True,
        protected_namespaces=(),
        use_attribute_docstrings=True,
        defer_build=True,  # workers get settings that are already valid, and start sooner without validators
    )

    @model_validator(mode="before")
    @classmethod
    def _refuse_unknown_keys(cls, given: Any) -> Any:
        if isinstance(given, dict) and (
            unknown := [str(key) for key in given if key not in cls.model_fields]
        ):
            raise ValueError(
                " ".join(f"unknown key '{key}'. {suggestion(key, cls.model_fields)}" for key in unknown)
            )
        return given
