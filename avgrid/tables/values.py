"""A typed value of a table as the text that avgrid reads."""

import datetime
import json
from collections.abc import Container
from typing import Any

EMBEDDED = "(embedded)"  # stands for media that lie within a table


def as_text(value: Any) -> str:
    if isinstance(value, str):  # JSON can spell half of a surrogate pair, which is no text
        return (value if value.isascii() else value.encode(errors="replace").decode()).strip()
    if value is None or value != value:  # NaN is how data frames write a blank
        return ""
    if isinstance(value, float) and value.is_integer():
        return str(int(value))
    if isinstance(value, bytes):
        return value.decode(errors="replace").strip()
    if isinstance(value, datetime.datetime) and value.time() == datetime.time():
        return str(value.date())
    if _is_media(value):
        return as_text(value.get("path")) if value.get("bytes", "") is None else EMBEDDED
    if isinstance(value, list) and value and _is_media(value[0]):
        return EMBEDDED
    return (
        json.dumps(value, default=str, skipkeys=True) if isinstance(value, bool | list | dict) else str(value)
    )


def _is_media(value: Any) -> bool:
    return isinstance(value, dict) and (holds_file(value) or holds_samples(value))


def holds_file(keys: Container[str]) -> bool:
    """As Hugging Face stores a recording, an image or a video. Without the bytes, the path names a file."""
    return "bytes" in keys and "path" in keys


def holds_samples(keys: Container[str]) -> bool:
    """As it gives a recording that it has decoded."""
    return "array" in keys and "sampling_rate" in keys
