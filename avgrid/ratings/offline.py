"""What the offline pages share: making one, and reading the files that people save from it."""

import unicodedata
from collections.abc import Collection, Sequence
from datetime import UTC, datetime
from importlib import resources
from typing import Any

from jinja2.utils import htmlsafe_json_dumps

from avgrid import files
from avgrid.errors import InputError

_APOSTROPHES = str.maketrans("\u2018\u2019\u02bc", "'''")  # phones type the curly one


def page(package: str, data: Any) -> bytes:
    """The package's page.html, with the shared style and script, and with `data` in place of DATA."""

    def read(home: str, name: str) -> str:
        return (resources.files(home) / name).read_text(encoding="utf-8")

    text = read(package, "page.html")
    for name in ("offline.css", "offline.js"):
        text = text.replace(f"/* {name} */", read("avgrid.ratings", name))
    return text.replace("DATA", htmlsafe_json_dumps(data), 1).encode()


def person_key(name: str) -> str:
    """Equal for two spellings of one id. `personKey` in offline.js does the same."""
    visible = "".join(c for c in unicodedata.normalize("NFKC", name) if unicodedata.category(c) != "Cf")
    return " ".join(visible.translate(_APOSTROPHES).upper().lower().split())


def answer_time(text: str, place: str) -> float:
    """Of the column `answered_at`, in seconds. An answer without a time is older than any with one."""
    if not text:
        return 0
    try:
        time = datetime.fromisoformat(text)
    except ValueError:
        raise InputError(
            f"{place}: answered_at '{text}' is not a time such as 2025-01-31T09:30:00Z. "
            "Give the file as the page saved it, or leave the value blank."
        ) from None
    return time.replace(tzinfo=time.tzinfo or UTC).timestamp()


def returned_files(given: files.Path | Sequence[files.Path], suffixes: Collection[str]) -> list[str]:
    """The files that are given, and those within the folders that are given."""
    paths = []
    for each in given if isinstance(given, Sequence) and not isinstance(given, str) else [given]:
        if not files.is_folder(path := files.absolute(each)):
            paths.append(path)
        elif found := [name for name in files.listing(path) if files.suffix(name) in suffixes]:
            paths += [files.join(path, name) for name in found]
        else:
            raise InputError(
                f"{path} holds no {' or '.join(suffixes)} file. Give the folder of the files that were saved."
            )
    return paths
