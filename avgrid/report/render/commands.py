"""The `avgrid show` command that the page offers for each number."""

import getpass
import os
import shlex
from contextlib import suppress
from pathlib import Path

import pyarrow.parquet as pq

from avgrid import files
from avgrid.analysis.results import Results
from avgrid.analysis.scores import PROMPT, ROW
from avgrid.errors import InputError, printable
from avgrid.report.render.picking import column_meant
from avgrid.study.attributes import JOIN, full_name

UNNAMED = "RUN"


def shown_as(folder: str) -> str:
    """A folder as a shared page may name it: from the working directory, or else by its last part alone.

    No home folder, user's name, bucket or option of a URI is in it.
    """
    if files.is_uri(folder):
        return UNNAMED
    path, private = Path(folder), set[str]()
    with suppress(OSError, KeyError, RuntimeError):  # a container's user may have no name or home
        private.add(Path.home().name)
        private.add(getpass.getuser())
    parts: tuple[str, ...] = (path.name,)
    with suppress(OSError, ValueError):  # it lies elsewhere
        here = Path.cwd()
        if here.parent != here:
            parts = (path if path.is_relative_to(here) else path.resolve()).relative_to(here).parts
    if private & set(parts):
        parts = (UNNAMED if path.name in private else path.name,)
    name = "/".join(parts) or os.curdir
    return f"./{name}" if name.startswith(("-", "~")) else name


def for_the_page(folder: str, out: str) -> dict[str, object]:
    """What panel.js needs to name `folder`, whose report lies in `out`."""
    shown = shown_as(folder)
    last = "report" if out != folder else Path(shown_as(out)).name
    return {"shown": quoted(shown), "unnamed": shown == UNNAMED, "own": last}


def quoted(text: str) -> str:
    """For a POSIX shell. What could steer a terminal is spelled out, in the form that bash and zsh read."""
    if printable(text) == text:
        return shlex.quote(text)
    plain = range(ord(" "), ord("~") + 1)
    spelled = (
        chr(byte) if byte in plain and chr(byte) not in "'\\!" else f"\\x{byte:02x}"
        for byte in text.encode(errors="replace")
    )
    return f"$'{''.join(spelled)}'"


class Options:
    """The `--where` options that pick a row or a group out of cells.parquet."""

    def __init__(self, results: Results, path: str) -> None:
        self._results, self._names = results, results.row_names
        with files.open_input(path) as file:
            self._columns = pq.ParquetFile(file).schema_arrow.names
        rows = [row.row for row in results.rows]
        # `--metric` keeps to the report's rows, so what they all share need not be said.
        self._varying = {name for name in self._names if len({row[name] for row in rows}) > 1}
        if all(row["stage"] == row["model"] for row in rows):
            self._varying.discard("stage")

    def of_row(self, place: tuple[str, ...]) -> str:
        options = []
        for name, value in zip(self._names, place, strict=True):
            is_own = name in (*ROW, PROMPT) and name not in self._results.analysis.within
            if name in self._varying:
                options.append(where(name if is_own else self._attribute(name), value))
        return "".join(options)

    def of_group(self, compare: str, group: str) -> str:
        return where(JOIN.join(map(self._attribute, compare.split(JOIN))), group)

    def _attribute(self, name: str) -> str:
        """In full, if `--where` would take the short name for another column."""
        labels = self._results.labels
        full = full_name(name, labels.attributes)
        with suppress(InputError):
            if column_meant(name, self._columns, labels.bins) == full:
                return name
        return full


def where(name: str, value: str) -> str:
    return f" --where {quoted(f'{name}={value}')}"
