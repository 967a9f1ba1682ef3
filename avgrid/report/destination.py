"""The folder that a report goes into, which may hold a user's files too.

A report is often copied without its hidden folder, so `report.json` lists its files' hashes as well.
"""

import hashlib
import json
import tempfile
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from typing import Any

from avgrid import files, owned
from avgrid.analysis import summary
from avgrid.analysis.results import COLUMNS
from avgrid.errors import InputError
from avgrid.runs.record import Record

_IN_EVERY_REPORT = ["cells.parquet", "report.html", summary.NAME, *(f"{name}.csv" for name in COLUMNS)]
_WITH_MODELS_SETTINGS = ["report.html", "tables/provenance.md", "tables/provenance.tex"]


class Destination:
    def __init__(self, out: str, inputs: Iterable[str] = (), run: Record | None = None) -> None:
        """`run` is the record of the run that is reported on, as it was found."""
        self.path, self._folder = out, owned.Folder(out, inputs)
        listed = summary.listed_files(out)
        self._earlier = listed or []
        # These may show a secret, and so no copy of them is kept.
        leaked = run and run.stages != run.without_secrets().stages
        self._leaky = [name for name in _WITH_MODELS_SETTINGS if leaked and name in self._earlier]
        with self._writable():
            self._folder.recall(hashes := _sealed_hashes(out))
            if hashes or self._folder.knows(summary.NAME):
                return
            self._folder.adopt(self._leaky, copied=False)
            if listed is not None:
                cut_short = not summary.is_finished(out)
                self._folder.adopt([summary.NAME, *listed, *_IN_EVERY_REPORT * cut_short])
            elif run and run.libraries is None:
                self._folder.adopt(name for name in _IN_EVERY_REPORT if name != summary.NAME)

    @property
    def copies(self) -> str | None:
        """Where the files of a report without a record are, if this one has replaced any."""
        return files.join(self.path, owned.EARLIER) if self._folder.has_copied else None

    def check(self) -> None:
        """Refuse now what would be refused once the answers have been paid for."""
        self._folder.check([*_IN_EVERY_REPORT, *self._earlier])

    def names(self) -> list[str]:
        """Of the files of the report that is there."""
        listed = [name for name in [summary.NAME, *self._earlier] if name not in self._leaky]
        return [
            name for name in listed if self._folder.knows(name) and files.exists(files.join(self.path, name))
        ]

    @contextmanager
    def replacing(self) -> Iterator[str]:
        """Gives a local folder for the report. Meanwhile the old one is unfinished, so no gate reads it."""
        self._folder.check(_IN_EVERY_REPORT)
        with self._writable():
            if self._earlier:
                self._folder.write(summary.NAME, summary.unfinished(self._earlier))
            # A table or plot that this report lacks would otherwise pass for part of it.
            with self._folder.replacing(self._earlier, last=summary.NAME) as scratch:
                yield scratch
                written = files.tree(scratch)
                self._folder.check(name for name in written if name != "cells.parquet")  # it is large
                _seal(scratch, written)
                self._folder.write(summary.NAME, summary.unfinished(sorted({*self._earlier, *written})))

    @contextmanager
    def _writable(self) -> Iterator[None]:
        try:
            yield
        except OSError as error:
            raise InputError(
                f"the report cannot be written to {self.path} ({error}). "
                f"Give a folder that you may write to, and make room there and in {tempfile.gettempdir()}."
            ) from error


def altered(out: str, names: Iterable[str]) -> list[str]:
    """Those of the files that are missing, or are not the ones that the report in `out` was written with."""
    hashes, paths = _sealed_hashes(out), {name: files.join(out, name) for name in names}
    return [
        name
        for name, path in paths.items()
        if not (files.exists(path) and files.sha256(path) == hashes.get(name))
    ]


def _seal(folder: str, names: Iterable[str]) -> None:
    content = json.loads(files.read(path := files.join(folder, summary.NAME)))
    hashes = {name: files.sha256(files.join(folder, name)) for name in names if name != summary.NAME}
    files.write(path, _sealed(content | {"sha256": hashes}))


def _sealed(content: dict[str, Any]) -> bytes:
    """No file can hold its own hash, so it holds that of the rest of it."""
    content = {name: value for name, value in content.items() if name != "seal"}
    return json.dumps(content | {"seal": files.digest(content)}).encode()


def _sealed_hashes(out: str) -> dict[str, str]:
    """Of the report's files as they were written. `report.json` is among them unless it has been edited."""
    try:
        content = json.loads(data := files.read(files.join(out, summary.NAME)))
        hashes = {name: str(found) for name, found in content["sha256"].items() if name in content["files"]}
    except (InputError, ValueError, TypeError, KeyError, AttributeError):
        return {}
    return hashes | ({summary.NAME: hashlib.sha256(data).hexdigest()} if data == _sealed(content) else {})
