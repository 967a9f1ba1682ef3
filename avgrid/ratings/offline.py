"""What the offline pages share: making one, and reading the files that people save from it."""

import unicodedata
from collections.abc import Collection, Sequence
from datetime import UTC, datetime
from importlib import resources
from typing import Any

from jinja2.utils import htmlsafe_json_dumps

from avgrid import files
from avgrid.analysis.wording import first_few
from avgrid.errors import InputError
from avgrid.tables.read import require, stream_table

_APOSTROPHES = str.maketrans("\u2018\u2019\u02bc", "'''")  # phones type the curly one
_RESAVED = (".tsv", ".xlsx", ".txt")  # what a spreadsheet or a mail program makes of a CSV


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


def returned_files(
    given: files.Path | Sequence[files.Path], suffixes: Collection[str], columns: Sequence[str]
) -> tuple[list[str], list[str]]:
    """The files that are given and those within the folders that are given; and notes on what is not read.

    A folder's files with one of the `suffixes` all count, and its other tables if they have the `columns`.
    """
    paths, notes = [], []
    for each in given if isinstance(given, Sequence) and not isinstance(given, str) else [given]:
        if not files.is_folder(path := files.absolute(each)):
            paths.append(path)
            continue
        # Excel keeps a lock of such a name beside a file that is open.
        entries = {name: files.join(path, name) for name in files.listing(path) if not name.startswith("~$")}
        found = [x for x in entries.values() if files.suffix(x) in suffixes or _is_resaved(x, columns)]
        if not found:
            raise InputError(
                f"{path} holds no {' or '.join(suffixes)} file. Give the folder of the files that were saved."
            )
        paths += found
        if left := [name for name, entry in entries.items() if entry not in found]:
            notes.append(
                f"These entries of {path} were not read: {first_few(left, 10)}. "
                "If one holds someone's answers, unpack it or give it by name."
            )
    return paths, notes


def _is_resaved(path: str, columns: Sequence[str]) -> bool:
    if files.suffix(path) not in _RESAVED:
        return False
    try:
        with stream_table(path, columns) as (table, _):
            require(table, columns)
    except InputError:
        return False
    return True
